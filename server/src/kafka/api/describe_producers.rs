//! DescribeProducers 0. A producer's last timestamp is an append time.

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use tidelog_protocol::batch::Producer;
use tidelog_storage::log;

use super::prelude::*;

impl Api for DescribeProducersRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] = fields! { topics: [name: STRING, partition_indexes: [INT32]] };

    async fn answer(self, call: &Call) -> DescribeProducersResponse {
        let topics = distinct(self.topics, |it| it.name.clone()).map(|topic| {
            let partitions = distinct(topic.partition_indexes, |index| *index).map(|index| {
                let found =
                    call.led_partition(&topic.name, index).and_then(|(topic, partition)| {
                        Ok(call.access.read(&topic)?.producers(partition)?)
                    });
                with_outcome!(PartitionResponse, &found)
                    .with_partition_index(index)
                    .with_active_producers(found.into_iter().flatten().map(encode).collect())
            });
            TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

fn encode((id, state): (i64, log::ProducerState)) -> ProducerState {
    let last_sequence = |&log::StoredBatch { sequence, count, .. }| {
        Producer { id, epoch: state.epoch, sequence }.after(count - 1).sequence
    };
    ProducerState::default()
        .with_producer_id(ProducerId(id))
        .with_producer_epoch(state.epoch.into())
        .with_last_sequence(state.batches.last().map_or(-1, last_sequence))
        .with_last_timestamp(state.last_append.0)
        .with_current_txn_start_offset(state.open_since.map_or(-1, |first| first.0 as i64))
}
