//! One produce request: from its records to batches, and from their offsets to its reply.

use std::collections::BTreeMap;

use tidelog_proto::v1::{self, Acks, ProduceRequest, ProduceResponse};
use tidelog_protocol::batch::{Batch, Builder};
use tidelog_protocol::{ErrorKind, Result, Timestamp, partition_for_key};

use crate::broker::{Broker, Held, Topic};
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

pub fn write(broker: &Broker, request: ProduceRequest) -> Result<Written> {
    let topic = broker.topic(&request.topic, &request.topic_id)?;
    let acknowledge = request.acks() != Acks::None;
    let mut checked = Vec::new();
    for (target, batch) in batches(broker, &topic, request)? {
        checked.push((broker.check(&topic, target.partition, batch)?, target));
    }
    let mut written = Vec::with_capacity(checked.len());
    for (batch, target) in checked {
        match broker.append(&topic, batch, acknowledge) {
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
