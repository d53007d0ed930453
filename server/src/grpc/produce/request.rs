//! One produce request: from its records to batches, and from their offsets to its reply.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_broker::access::{Access, Acknowledgement, AppendOptions, Encoder, Written};
use tidelog_broker::{BatchTarget, PartitionedRecords, Pipeline, Topic};
use tidelog_proto::v1::{self, Acks, ProduceRequest, ProduceResponse};
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{ErrorKind, Result, Timestamp};
use tidelog_storage::partition::Appended;

use crate::grpc::transactions::decode_producer;

pub async fn acknowledge(written: Written) -> Result<ProduceResponse> {
    let encode = |(BatchTarget { partition, indexes }, appended)| {
        let Appended { base_offset, count, append_time, epoch } = appended;
        v1::Appended {
            partition,
            base_offset: base_offset.0,
            count,
            append_time: append_time.0,
            epoch,
            indexes,
        }
    };
    let appended = written.committed().await?.into_iter().map(encode).collect();
    Ok(ProduceResponse { appended, error: None })
}

/// Adds the partitions of requests that have arrived together to their transaction with one commit.
/// An error is ignored here, because it comes again when each request is written.
pub async fn admit_together(access: &Access, requests: &[ProduceRequest]) {
    let runs = Vec::from_iter(requests.chunk_by(|a, b| a.transaction == b.transaction));
    for run in runs {
        if let (2.., Ok(Some(producer))) = (run.len(), decode_producer(run[0].transaction.as_ref()))
        {
            let logs = run.iter().filter_map(|it| {
                let topic = access.topic_named(&it.topic)?;
                Some(topic.logs_to_admit(it.partition, &it.likely_partitions))
            });
            let logs = BTreeSet::from_iter(logs.flatten());
            let _ = access.admit(&producer, logs).await;
        }
    }
}

/// The request `is_alone` if no other has arrived with it.
pub async fn write(
    access: &Access,
    mut request: ProduceRequest,
    pipeline: &Arc<Pipeline>,
    is_alone: bool,
) -> Result<Written> {
    let topic = access.topic(&request.topic, &request.topic_id)?;
    if request.resume {
        pipeline.resume(topic.def.id, request.partition);
    }
    let transaction = decode_producer(request.transaction.as_ref())?;
    let is_waived = request.acks() == Acks::None;
    let options = AppendOptions {
        encoder: if request.batch.is_empty() { Encoder::Listener } else { Encoder::NativeClient },
        acknowledgement: Acknowledgement { is_waived, is_alone, pipeline: Some(pipeline) },
        likely_partitions: &std::mem::take(&mut request.likely_partitions),
    };
    let batches = batches(access, &topic, request)?;
    let written = access.write(&topic, transaction.as_ref())?.append(batches, options).await;
    written.map_err(|rejection| rejection.error)
}

fn batches(
    access: &Access,
    topic: &Topic,
    request: ProduceRequest,
) -> Result<Vec<(BatchTarget, Batch)>> {
    let problem = match (&request.records[..], &request.batch[..], request.partition) {
        ([], [], _) => "the request has neither records nor a batch",
        ([_, ..], [_, ..], _) => "the request has both records and a batch; give one",
        ([], _, None) => "a request with a batch must name its partition",
        ([], _, Some(partition)) => {
            return Ok(vec![(BatchTarget::partition(partition), Batch::parse(request.batch)?)]);
        }
        (records, [], partition) => return Ok(encode(access, topic, records, partition)),
    };
    Err(ErrorKind::InvalidArgument.because(problem))
}

fn encode(
    access: &Access,
    topic: &Topic,
    records: &[v1::Record],
    partition: Option<u32>,
) -> Vec<(BatchTarget, Batch)> {
    let (now, mut spread) = (access.now(), PartitionedRecords::over(topic));
    for record in records {
        let headers = record.headers.iter().map(|it| (it.key.as_str(), it.value.as_deref()));
        let time = record.event_time.map_or(now, Timestamp);
        spread.push(partition, time, [record.key.as_deref(), record.value.as_deref()], headers);
    }
    let mut batches = spread.into_batches();
    // A reply says which records went where only if the broker chose.
    batches.iter_mut().filter(|_| partition.is_some()).for_each(|(it, _)| it.indexes = Vec::new());
    batches
}
