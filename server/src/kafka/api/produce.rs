//! Produce 3 to 13. `acks=1` and `acks=all` both wait for the topic's durability on every in-sync copy,
//! and the timeout is not used. A producer that is new to a partition must begin at sequence 0, unless
//! it is older than the topic. From version 12 on, a write adds its partition to the transaction (KIP-890).

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::FuturesOrdered;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use tidelog_broker::access::{self, Acknowledgement, AppendOptions, Direction, Encoder};
use tidelog_broker::meters::{Listener, Work};
use tidelog_broker::{BatchTarget, TxnProducer, threads};
use tidelog_coordinator::catalog::{BadRecord, RecordFault, Rejection};
use tidelog_protocol::batch::{Batch, Header};
use tidelog_protocol::{Compression, ErrorKind};
use tokio::time::Instant;

use super::prelude::*;
use crate::kafka::dispatch::{Reply, Validated, encode};
use crate::kafka::order::BatchId;
use crate::net::{MemoryPermit, Packet};

const MAGIC_AT: usize = 16;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_TO_ADD_PARTITIONS: i16 = 12;
/// The most bad records that one reply names, over all of its batches.
const MAX_NAMED_RECORDS: usize = 10_000;

impl Api for ProduceRequest {
    const SERVED: RangeInclusive<i16> = 3..=13;
    const FIELDS: &[Field] = fields! {
        transactional_id: STRING, acks: INT16, timeout_ms: INT32,
        topic_data: [
            name: STRING.until(12), topic_id: UUID.since(13),
            partition_data: [index: INT32, records: BYTES]
        ]
    };

    /// A connection pipelines its produce requests through [`write_all`], and does not call this.
    async fn answer(self, call: &Call) -> ProduceResponse {
        acknowledge(write(call, self, true).await, call).await
    }
}

/// A topic's part of the reply, and what became of each of its partitions' batches.
struct Written {
    reply: TopicProduceResponse,
    topic: Option<Arc<Topic>>,
    batches: Vec<Attempt>,
}

struct Attempt {
    index: i32,
    /// `None` if the topic or the partition is unknown.
    id: Option<BatchId>,
    outcome: Result<access::Written, Refused>,
}

/// Why a batch was not stored, and which of its records are to blame, if any are.
struct Refused {
    refusal: Refusal,
    records: Vec<BadRecord>,
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Refused {
        Refused { refusal, records: Vec::new() }
    }
}

impl From<Rejection> for Refused {
    fn from(Rejection { error, records }: Rejection) -> Refused {
        let is_mistimed =
            |it: &BadRecord| matches!(it.fault, RecordFault::Early | RecordFault::Late);
        let refusal = match records.iter().any(is_mistimed) {
            true => Refusal::because(Code::InvalidTimestamp, error),
            false => error.into(),
        };
        Refused { refusal, records }
    }
}

/// Writes requests in one trip to a blocking thread, and queues the replies, which wait for syncs.
pub async fn write_all(
    session: &Session,
    requests: Vec<(Call, Validated, MemoryPermit)>,
    mut decoded: MemoryPermit,
    replies: &mut FuturesOrdered<Reply>,
) -> Result<(), Fatal> {
    let (_busy, began) = (session.peer.busy(), Instant::now());
    let written = threads::run_async(async move {
        let (mut replies, is_alone) = (Vec::new(), requests.len() == 1);
        for (call, validated, _permit) in requests {
            let permit = decoded.split(validated.decoded_bytes);
            let request = match validated.decode().and_then(|it| check_order(&call, it)) {
                Ok(request) => request,
                Err(why) => return (replies, Err(why)),
            };
            let (acks, written) = (request.acks, write(&call, request, is_alone).await);
            replies.push(reply(acks, written, call, permit, began).boxed());
        }
        (replies, Ok(()))
    });
    let (written, outcome) = written.await;
    replies.extend(written);
    outcome
}

async fn reply(
    acks: i16,
    written: Vec<Written>,
    call: Call,
    permit: MemoryPermit,
    began: Instant,
) -> Result<Packet, Fatal> {
    let mut response = acknowledge(written, &call).await;
    response.throttle_time_ms = call.throttle_ms(Direction::Produce);
    call.time(Listener::Kafka, Work::Produce, began);
    if acks != 0 {
        // The reply stays charged, since it may have to wait for those before it.
        return encode(&call, &response).map(|reply| permit.attach_to(reply).into());
    }
    // Closing the connection is the only way to tell such a client of a failure.
    let mut partitions = response.responses.iter().flat_map(|it| &it.partition_responses);
    match partitions.find(|it| it.error_code != 0) {
        None => Ok(Packet::default()),
        Some(failed) => Err(Fatal::Protocol(format!(
            "its produce with acks=0 failed with code {} {}",
            failed.error_code,
            or_empty(&failed.error_message)
        ))),
    }
}

fn batch_id(topic: &Topic, data: &PartitionProduceData) -> Option<BatchId> {
    let log = topic.log(partition_of(topic, data.index).ok()?);
    Some(BatchId::of(log, data.records.as_deref().unwrap_or_default()))
}

/// Whether the refusal is no fault of the batch, so that the client will send the batch again.
fn is_retriable(call: &Call, refusal: &Refusal) -> bool {
    let is = |code: Code| refusal.code == code.code();
    is(Code::KafkaStorageError) || is(Code::RequestTimedOut) || is(Code::NotLeaderOrFollower)
// On a broker on its own, only transactions get this code, and their sequence numbers keep the order.
|| (is(Code::NotEnoughReplicas) && call.settings().is_clustered())
}

/// The code with which the state of the cluster has every write to the partition refused, if it does.
fn refusal_by_cluster(call: &Call, topic: &Topic, partition: u32) -> Option<Code> {
    if topic.is_remote(partition) {
        return Some(Code::NotLeaderOrFollower);
    }
    let (cluster, placement) = (call.access.cluster()?, topic.placement(partition));
    (cluster.is_cut_off || placement.in_sync.len() < placement.min_in_sync)
        .then_some(Code::NotEnoughReplicas)
}

/// Returns the request, unless one of its batches could overtake an earlier batch that failed. The
/// error closes the connection. A partition that takes no writes is not checked, since the batch is
/// about to be refused anyway.
fn check_order(call: &Call, request: ProduceRequest) -> Result<ProduceRequest, Fatal> {
    if !call.order.has_blocked_partitions() || call.access.is_disk_full() {
        return Ok(request);
    }
    for data in &request.topic_data {
        let Ok(topic) = call.topic(&data.name, data.topic_id) else { continue };
        for id in data.partition_data.iter().filter_map(|it| batch_id(&topic, it)) {
            let partition = id.log.partition;
            let takes_writes = topic.is_serving(partition)
                && refusal_by_cluster(call, &topic, partition).is_none();
            if takes_writes && !call.order.admit(id, Instant::now()) {
                return Err(Fatal::Protocol(format!(
                    "a batch for partition {partition} of topic {:?} could have overtaken one that \
                     failed, so the client has to send both again",
                    topic.def.name()
                )));
            }
        }
    }
    Ok(request)
}

/// Appends each of the request's batches by itself, since each gets an answer of its own. The request
/// `is_alone` if no other has arrived with it.
async fn write(call: &Call, request: ProduceRequest, is_alone: bool) -> Vec<Written> {
    let has_one_batch = matches!(&request.topic_data[..], [only] if only.partition_data.len() == 1);
    let acknowledgement = Acknowledgement {
        is_waived: request.acks == 0,
        is_alone: is_alone && has_one_batch,
        pipeline: Some(&call.order.pipeline),
    };
    admit_together(call, &request).await;
    let (id, mut names_left) = (request.transactional_id.as_ref(), MAX_NAMED_RECORDS);
    let mut written = Vec::with_capacity(request.topic_data.len());
    for data in request.topic_data {
        let topic = match request.acks {
            -1..=1 => call.topic(&data.name, data.topic_id),
            _ => Err(Refusal::of(Code::InvalidRequiredAcks)),
        };
        let mut batches = Vec::with_capacity(data.partition_data.len());
        for data in data.partition_data {
            let (index, batch_id) =
                (data.index, topic.as_ref().ok().and_then(|it| batch_id(it, &data)));
            let mut outcome = match &topic {
                Err(refusal) => Err(refusal.clone().into()),
                Ok(topic) if batch_id.is_some_and(|it| !call.order.admit(it, Instant::now())) => {
                    let why = "an earlier batch for this partition failed, and has to be sent again first";
                    let code = refusal_by_cluster(call, topic, index as u32);
                    Err(Refusal::because(code.unwrap_or(Code::KafkaStorageError), why).into())
                }
                Ok(topic) => append(call, topic, data, id, acknowledgement).await,
            };
            if let Err(Refused { refusal, records }) = &mut outcome {
                records.truncate(names_left);
                records.shrink_to_fit();
                names_left -= records.len();
                if let Some(batch) = batch_id.filter(|_| is_retriable(call, refusal)) {
                    call.order.block(batch);
                }
            }
            batches.push(Attempt { index, id: batch_id, outcome });
        }
        let reply =
            TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        written.push(Written { reply, topic: topic.ok(), batches });
    }
    written
}

fn producer_of(call: &Call, id: Option<&TransactionalId>, batch: &Header) -> Option<TxnProducer> {
    let id = id.filter(|_| batch.is_transactional())?;
    let txn_ref = txn_ref(id, ProducerId(batch.producer.id), batch.producer.epoch);
    Some(TxnProducer { txn_ref, adds_partition: call.version >= FIRST_TO_ADD_PARTITIONS })
}

/// Adds all the request's partitions to its transaction with one commit. An error is ignored here,
/// because it comes again when each batch is written.
async fn admit_together(call: &Call, request: &ProduceRequest) -> Option<()> {
    let first = request.topic_data.first()?.partition_data.first()?.records.as_ref()?;
    let producer =
        producer_of(call, Some(request.transactional_id.as_ref()?), &Header::parse(first).ok()?)?;
    let logs = request.topic_data.iter().flat_map(|data| {
        let topic = call.topic(&data.name, data.topic_id).ok();
        data.partition_data.iter().filter_map(move |it| {
            let (topic, partition) = (topic.as_ref()?, it.index as u32);
            (!topic.is_remote(partition)).then(|| topic.log(partition))
        })
    });
    let logs = BTreeSet::from_iter(logs);
    call.access.admit(&producer, logs).await.ok()
}

async fn append(
    call: &Call,
    topic: &Topic,
    PartitionProduceData { index, records, .. }: PartitionProduceData,
    id: Option<&TransactionalId>,
    acknowledgement: Acknowledgement<'_>,
) -> Result<access::Written, Refused> {
    let partition = partition_of(topic, index)?;
    let batch = parse(records.unwrap_or_default(), call.version)?;
    let (producer, transaction) = (batch.header.producer.id, producer_of(call, id, &batch.header));
    if batch.header.is_transactional() && !batch.header.is_control() && transaction.is_none() {
        return Err(Refusal::of(Code::TransactionalIdAuthorizationFailed).into());
    }
    let writer = call.access.write(topic, transaction.as_ref()).map_err(Refusal::from)?;
    topic.check_leader(partition).map_err(Refusal::from)?;
    let options =
        AppendOptions { encoder: Encoder::KafkaClient, acknowledgement, likely_partitions: &[] };
    let written = writer.append(vec![(BatchTarget::partition(partition), batch)], options).await;
    written.map_err(|rejection| match rejection.error.kind() {
        ErrorKind::UnknownProducer => {
            Refusal::because(Code::InvalidProducerIdMapping, rejection.error).into()
        }
        // On UNKNOWN_PRODUCER_ID, clients restart their sequence numbers. On the usual
        // OUT_OF_ORDER_SEQUENCE_NUMBER, some give up for good.
        ErrorKind::OutOfSequence if topic.knows_producer(partition, producer) == Ok(false) => {
            Refusal::because(Code::UnknownProducerId, rejection.error).into()
        }
        _ => rejection.into(),
    })
}

fn parse(records: Bytes, version: i16) -> Result<Batch, Refusal> {
    let header = Header::parse(&records).inspect_err(|error| {
        if records.get(MAGIC_AT).is_some_and(|magic| *magic < 2) {
            tracing::warn!("refused records in a format from before Kafka 0.11: {error}");
        }
    })?;
    if header.batch_len() < records.len() {
        return refuse(Code::InvalidRecord, "a request has one batch for each partition");
    }
    if header.compression == Compression::Zstd && version < FIRST_WITH_ZSTD {
        return Err(Refusal::of(Code::UnsupportedCompressionType));
    }
    Batch::parse(records).map_err(|error| Refusal::because(Code::CorruptMessage, error))
}

fn record_error(BadRecord { index, fault }: BadRecord) -> BatchIndexAndErrorMessage {
    BatchIndexAndErrorMessage::default()
        .with_batch_index(index as i32)
        .with_batch_index_error_message(Some(fault.describe().into()))
}

async fn acknowledge(written: Vec<Written>, call: &Call) -> ProduceResponse {
    let mut response = ProduceResponse::default();
    for Written { mut reply, topic, batches } in written {
        let overrides_times = topic.as_ref().is_some_and(|it| it.def.settings.overrides_times);
        for Attempt { index, id, outcome } in batches {
            let (stored, bad_records) = match outcome {
                Ok(written) => (written.committed().await.map_err(Refusal::from), Vec::new()),
                Err(Refused { refusal, records }) => (Err(refusal), records),
            };
            let stored = stored.map(|batches| batches[0].1);
            if let Some(id) = id.filter(|_| stored.as_ref().is_err_and(|it| is_retriable(call, it)))
            {
                call.order.answer_failure(id, Instant::now());
            }
            let time = stored.as_ref().ok().filter(|_| overrides_times).map(|it| it.append_time.0);
            let start = topic.as_ref().and_then(|topic| topic.start(index as u32).ok());
            reply.partition_responses.push(
                with_outcome!(PartitionProduceResponse, &stored)
                    .with_index(index)
                    .with_record_errors(bad_records.into_iter().map(record_error).collect())
                    .with_base_offset(stored.map_or(-1, |it| it.base_offset.0 as i64))
                    .with_log_start_offset(start.map_or(-1, |start| start.0 as i64))
                    .with_log_append_time_ms(time.unwrap_or(-1)),
            );
        }
        response.responses.push(reply);
    }
    response
}
