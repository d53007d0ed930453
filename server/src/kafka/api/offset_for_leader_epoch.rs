//! OffsetForLeaderEpoch 2 to 4, by which a consumer finds out what a power cut took from an `async`
//! topic. The reply names the epoch that was asked for, even if that has no records.

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};

use super::prelude::*;

impl Api for OffsetForLeaderEpochRequest {
    const SERVED: RangeInclusive<i16> = 2..=4;
    const FIELDS: &[Field] = fields! {
        replica_id: INT32.since(3),
        topics: [topic: STRING, partitions: [
            partition: INT32, current_leader_epoch: INT32, leader_epoch: INT32
        ]]
    };

    async fn answer(self, call: &Call) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let none = EpochEndOffset::default().with_partition(wanted.partition);
                match end_of(call, &topic.topic, wanted) {
                    Ok(Some(end)) => {
                        none.with_leader_epoch(wanted.leader_epoch).with_end_offset(end as i64)
                    }
                    Ok(None) => none,
                    Err(refusal) => none.with_error_code(refusal.code),
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}

fn end_of(
    call: &Call,
    name: &str,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<u64>, Refusal> {
    let (topic, partition) = call.led_partition(name, wanted.partition)?;
    let present = leader_epoch(&topic, partition, wanted.current_leader_epoch)?;
    let epoch = (0..=present).contains(&wanted.leader_epoch).then_some(wanted.leader_epoch as u64);
    Ok(epoch.map(|epoch| topic.end_of_epoch(partition, epoch)).transpose()?.map(|end| end.0))
}
