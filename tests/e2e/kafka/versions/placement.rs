//! The APIs about copies and leaders, which a broker on its own answers as a cluster of one node.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;

use super::*;

pub fn alter_reassignments_takes_only_the_one_node(it: &mut Scene) {
    let wishes = [(0, Some(vec![NODE])), (1, Some(vec![BrokerId(2)])), (1, None)];
    let partitions = wishes.map(|(index, replicas)| {
        ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
    });
    let topic =
        ReassignableTopic::default().with_name(text("t")).with_partitions(partitions.into());
    let reply = it.ask(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]));
    assert_outcomes(
        only(reply.responses).partitions.iter().map(|partition| partition.error_code),
        &[Ok(()), Err(Code::InvalidReplicaAssignment), Err(Code::NoReassignmentInProgress)],
    );
}

pub fn list_reassignments_finds_none(it: &mut Scene) {
    let topic = ListPartitionReassignmentsTopics::default()
        .with_name(text("t"))
        .with_partition_indexes(vec![0]);
    let reply =
        it.ask(&ListPartitionReassignmentsRequest::default().with_topics(Some(vec![topic])));
    assert_eq!((outcome(reply.error_code), reply.topics), (Ok(()), Vec::new()));
}

pub fn elect_leaders_finds_no_need(it: &mut Scene) {
    let topic = TopicPartitions::default().with_topic(text("t")).with_partitions(vec![0, 9]);
    let reply = it.ask(&ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic])));
    assert_outcomes(
        only(reply.replica_election_results)
            .partition_result
            .iter()
            .map(|result| result.error_code),
        &[Err(Code::ElectionNotNeeded), Err(Code::UnknownTopicOrPartition)],
    );
}

pub fn describe_quorum_names_the_node(it: &mut Scene) {
    let of = |name| {
        let topic = TopicData::default()
            .with_topic_name(text(name))
            .with_partitions(vec![PartitionData::default()]);
        DescribeQuorumRequest::default().with_topics(vec![topic])
    };
    let quorum = only(only(it.ask(&of("__cluster_metadata")).topics).partitions);
    assert_eq!((quorum.leader_id, only(quorum.current_voters).replica_id), (NODE, NODE));
    assert_outcomes([it.ask(&of("t")).error_code], &[Err(Code::UnknownTopicOrPartition)]);
}
