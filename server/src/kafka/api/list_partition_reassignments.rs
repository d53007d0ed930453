//! ListPartitionReassignments 0. The moves that the cluster has begun by itself are listed too.

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use tidelog_broker::cluster::NodeId;

use super::prelude::*;

impl Api for ListPartitionReassignmentsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] =
        fields! { timeout_ms: INT32, topics: [name: STRING, partition_indexes: [INT32]] };

    async fn answer(self, call: &Call) -> ListPartitionReassignmentsResponse {
        // `kafka-topics.sh --describe` asks this too, and goes on without it if it may not.
        let allowed = call.access.require_admin().map_err(Refusal::from);
        let topics = match self.topics {
            _ if allowed.is_err() => Vec::new(),
            None => call.access.topics().iter().filter_map(|it| moves_of(it, |_| true)).collect(),
            Some(wanted) => {
                Vec::from_iter(distinct(wanted, |it| it.name.clone()).filter_map(|it| {
                    let topic = call.access.topic_named(&it.name)?;
                    let indexes = std::collections::HashSet::<i32>::from_iter(it.partition_indexes);
                    moves_of(&topic, |index| indexes.contains(&index))
                }))
            }
        };
        with_outcome!(ListPartitionReassignmentsResponse, &allowed).with_topics(topics)
    }
}

fn moves_of(topic: &Topic, is_wanted: impl Fn(i32) -> bool) -> Option<OngoingTopicReassignment> {
    let without = |all: &[NodeId], these: &[NodeId]| {
        Vec::from_iter(all.iter().filter(|it| !these.contains(it)).copied().map(wire_id))
    };
    let wanted = (0..topic.def.partitions()).filter(|it| is_wanted(*it as i32));
    let partitions = Vec::from_iter(wanted.filter_map(|partition| {
        let placement = topic.placement(partition);
        let moving = placement.moving?;
        let removing = without(&placement.replicas, &moving.to);
        let replicas = moving.to.iter().copied().map(wire_id).chain(removing.clone());
        let ongoing = OngoingPartitionReassignment::default()
            .with_partition_index(partition as i32)
            .with_replicas(replicas.collect())
            .with_adding_replicas(without(&moving.to, &moving.from))
            .with_removing_replicas(removing);
        Some(ongoing)
    }));
    let has_any = !partitions.is_empty();
    has_any.then(|| {
        OngoingTopicReassignment::default().with_name(name_of(topic)).with_partitions(partitions)
    })
}
