//! DescribeTopicPartitions 0.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition,
    DescribeTopicPartitionsResponseTopic as Described,
};
use tidelog_coordinator::catalog::check_name;

use super::prelude::*;

/// The most partitions in one response, as in Kafka.
const MAX_PARTITIONS: i32 = 2000;

impl Api for DescribeTopicPartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING], response_partition_limit: INT32,
        cursor: { topic_name: STRING, partition_index: INT32 }
    };

    async fn answer(self, call: &Call) -> DescribeTopicPartitionsResponse {
        let mut names: BTreeSet<_> = self.topics.into_iter().map(|it| it.name).collect();
        if names.is_empty() {
            names.extend(call.access.topics().iter().map(|topic| name_of(topic)));
        }
        let cursor = self.cursor.unwrap_or_default();
        let mut remaining = self.response_partition_limit.clamp(1, MAX_PARTITIONS) as u32;
        let (nodes, mut response) = (Nodes::of(call), DescribeTopicPartitionsResponse::default());
        for name in names.split_off(&cursor.topic_name) {
            let allowed = operations(true, &call.access, Resource::Topic, &name);
            let described = Described::default()
                .with_topic_authorized_operations(allowed)
                .with_name(Some(name.clone()));
            let topic = match call.topic_named(&name) {
                Ok(topic) => topic,
                Err(refusal) => {
                    let code = check_name(&name)
                        .map_or(Code::InvalidTopicException.code(), |()| refusal.code);
                    response.topics.push(described.with_error_code(code));
                    continue;
                }
            };
            let count = topic.def.partitions();
            let skipped = if name == cursor.topic_name { cursor.partition_index.max(0) } else { 0 };
            let first = count.min(skipped as u32);
            let end = count.min(first + remaining);
            if remaining > 0 {
                let partitions = (first..end).map(|partition| describe(&nodes, &topic, partition));
                let described = described.with_topic_id(topic.def.id);
                response.topics.push(described.with_partitions(partitions.collect()));
            }
            if end < count {
                let next = Cursor::default().with_topic_name(name).with_partition_index(end as i32);
                return response.with_next_cursor(Some(next));
            }
            remaining -= end - first;
        }
        response
    }
}

fn describe(nodes: &Nodes, topic: &Topic, partition: u32) -> Partition {
    let replicas = nodes.replicas(topic, partition);
    Partition::default()
        .with_partition_index(partition as i32)
        .with_leader_id(replicas.leader.unwrap_or(NO_NODE))
        .with_leader_epoch(replicas.epoch)
        .with_replica_nodes(replicas.all)
        .with_isr_nodes(replicas.in_sync)
        .with_offline_replicas(replicas.offline)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
