//! One produce request: from its records to batches, and from their offsets to its reply.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_proto::v1::{self, Acks, ProduceRequest, ProduceResponse};
use tidelog_protocol::batch::{Batch, Builder};
use tidelog_protocol::{ErrorKind, Result, Timestamp, partition_for_key};

use crate::broker::{Broker, Held, Topic};
use crate::grpc::transactions::decode_writer;
use crate::log::LogId;
use crate::partition::Appended;

/// A request whose batches have all been written.
pub struct Written(Vec<(Target, Held<Appended>)>);

struct Target {
    partition: u32,
    /// Which of the request's records go there, if the broker chose.
    indexes: Vec<u32>,
}

impl Written {
    pub async fn acknowledged(self) -> Result<ProduceResponse> {
        let mut appended = Vec::with_capacity(self.0.len());
        for (Target { partition, indexes }, held) in self.0 {
            let Appended { base_offset, count, append_time, epoch } = held.durable().await?;
            let (base_offset, append_time) = (base_offset.0, append_time.0);
            appended.push(v1::Appended {
                partition,
                base_offset,
                count,
                append_time,
                epoch,
                indexes,
            });
        }
        Ok(ProduceResponse { appended, error: None })
    }
}

/// Spares requests that have arrived together a sync each for the partitions that they add to their
/// transaction. Whatever goes wrong here does again when each is written.
pub fn admit_together(broker: &Broker, requests: &[ProduceRequest]) {
    for run in requests.chunk_by(|a, b| a.transaction == b.transaction).filter(|run| run.len() > 1)
    {
        if let Ok(Some(writer)) = decode_writer(run[0].transaction.as_ref()) {
            let logs = run.iter().filter_map(|it| {
                let topic = broker.topic_named(&it.topic)?;
                Some(logs_to_admit(&topic, it.partition, &it.likely_partitions))
            });
            let _ = broker.admit(&writer, logs.flatten().collect::<BTreeSet<_>>());
        }
    }
}

fn logs_to_admit(
    topic: &Topic,
    own: impl IntoIterator<Item = u32>,
    likely: &[u32],
) -> BTreeSet<LogId> {
    // One that is out of service would keep the transaction from ending.
    let likely = likely.iter().copied().filter(|it| topic.is_serving(*it));
    own.into_iter().chain(likely).map(|it| topic.log(it)).collect()
}

/// It `is_alone` if no other request has arrived with it.
pub fn write(broker: &Broker, mut request: ProduceRequest, is_alone: bool) -> Result<Written> {
    let topic = broker.topic(&request.topic, &request.topic_id)?;
    let acknowledge = request.acks() != Acks::None;
    let writer = decode_writer(request.transaction.as_ref())?;
    let (claim, is_plain) = (writer.as_ref().map(|it| &it.claim), request.batch.is_empty());
    let likely = std::mem::take(&mut request.likely_partitions);
    let mut checked = Vec::new();
    for (target, batch) in batches(broker, &topic, request)? {
        let batch = match claim {
            Some(claim) if is_plain => {
                broker.check(&topic, target.partition, batch, None)?.in_transaction(claim)
            }
            _ => broker.check(&topic, target.partition, batch, claim)?,
        };
        checked.push((batch, target));
    }
    if let Some(writer) = &writer {
        let own = checked.iter().map(|(_, target)| target.partition);
        broker.admit(writer, logs_to_admit(&topic, own, &likely))?;
    }
    let mut written = Vec::with_capacity(checked.len());
    let is_alone = is_alone && checked.len() == 1;
    for (batch, target) in checked {
        match broker.append(&topic, batch.alone(is_alone), acknowledge) {
            Ok(held) => written.push((target, held)),
            Err(error) if written.is_empty() => return Err(error),
            Err(error) => {
                return Err(ErrorKind::OutcomeUnknown.because(format!(
                    "only the records for partitions below {} were written: {error}",
                    target.partition
                )));
            }
        }
    }
    Ok(Written(written))
}

fn batches(
    broker: &Broker,
    topic: &Topic,
    request: ProduceRequest,
) -> Result<Vec<(Target, Batch)>> {
    let problem = match (&request.records[..], &request.batch[..], request.partition) {
        ([], [], _) => "the request has neither records nor a batch",
        ([_, ..], [_, ..], _) => "the request has both records and a batch; give one",
        ([], _, None) => "a request with a batch must name its partition",
        ([], _, Some(partition)) => {
            let target = Target { partition, indexes: Vec::new() };
            return Ok(vec![(target, Batch::parse(request.batch)?)]);
        }
        (records, [], partition) => return Ok(encode(broker, topic, records, partition)),
    };
    Err(ErrorKind::InvalidArgument.because(problem))
}

fn encode(
    broker: &Broker,
    topic: &Topic,
    records: &[v1::Record],
    partition: Option<u32>,
) -> Vec<(Target, Batch)> {
    let (now, partitions) = (broker.now(), topic.def.partitions());
    let for_keyless = topic.next_in_turn();
    let mut builders = BTreeMap::<u32, (Vec<u32>, Builder)>::new();
    for (index, record) in (0..).zip(records) {
        let key = record.key.as_deref();
        let by_key = || key.map_or(for_keyless, |key| partition_for_key(key, partitions));
        let (indexes, builder) = builders.entry(partition.unwrap_or_else(by_key)).or_default();
        indexes.extend(partition.is_none().then_some(index));
        let headers = record.headers.iter().map(|it| (it.key.as_str(), it.value.as_deref()));
        builder.push(
            record.event_time.map_or(now, Timestamp),
            key,
            record.value.as_deref(),
            headers,
        );
    }
    let finish = |(partition, (indexes, builder)): (u32, (Vec<u32>, Builder))| {
        (Target { partition, indexes }, builder.into_batch())
    };
    builders.into_iter().map(finish).collect()
}
