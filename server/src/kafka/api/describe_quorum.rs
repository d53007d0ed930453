//! DescribeQuorum 0 to 2. The quorum is the Raft group that holds the metadata, and its nodes are named by
//! their peer addresses. No times are given. A broker on its own is a quorum of one, with an empty log.

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use tidelog_broker::cluster::{NodeId, Quorum};

use super::prelude::*;

const METADATA_TOPIC: &str = "__cluster_metadata";
const FIRST_WITH_NODES: i16 = 2;

impl Api for DescribeQuorumRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] =
        fields! { topics: [topic_name: STRING, partitions: [partition_index: INT32]] };

    async fn answer(self, call: &Call) -> DescribeQuorumResponse {
        let asked = self.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|partition| (topic.topic_name.as_str(), partition.partition_index))
        });
        let quorum = match (call.access.require_admin(), asked.eq([(METADATA_TOPIC, 0)])) {
            (Err(denial), _) => Err(denial.into()),
            (_, true) => quorum(call).await.map_err(Refusal::from),
            (_, false) => refuse(
                Code::UnknownTopicOrPartition,
                format!("only {METADATA_TOPIC}-0 has a quorum"),
            ),
        };
        let response = with_outcome!(DescribeQuorumResponse, &quorum);
        let Ok(quorum) = quorum else { return response };

        let metadata = call
            .access
            .cluster()
            .map(|it| it.metadata)
            .filter(|_| call.version >= FIRST_WITH_NODES);
        let node = |id: &NodeId| metadata.as_ref()?.nodes.get(id);
        let state = |id: &NodeId| {
            ReplicaState::default()
                .with_replica_id(wire_id(*id))
                .with_replica_directory_id(node(id).map(|it| it.folder).unwrap_or_default())
                .with_log_end_offset(quorum.log_ends.get(id).map_or(-1, |end| *end as i64))
        };
        let observers = quorum.log_ends.keys().filter(|id| !quorum.voters.contains(id));
        let partition = PartitionData::default()
            .with_leader_id(quorum.controller.map_or(NO_NODE, wire_id))
            .with_leader_epoch(quorum.term as i32)
            .with_high_watermark(quorum.committed as i64)
            .with_current_voters(quorum.voters.iter().map(state).collect())
            .with_observers(observers.map(state).collect());
        let topic = TopicData::default()
            .with_topic_name(TopicName(text(METADATA_TOPIC)))
            .with_partitions(vec![partition]);
        let nodes = quorum.voters.iter().filter_map(|id| {
            let (host, port) = node(id)?.peer.rsplit_once(':')?;
            let listener =
                Listener::default().with_name(text("PEER")).with_port(port.parse().ok()?);
            let listener = listener.with_host(text(host.trim_matches(['[', ']'])));
            Some(Node::default().with_node_id(wire_id(*id)).with_listeners(vec![listener]))
        });
        response.with_topics(vec![topic]).with_nodes(nodes.collect())
    }
}

async fn quorum(call: &Call) -> tidelog_protocol::Result<Quorum> {
    if call.settings().is_clustered() {
        return call.access.quorum().await;
    }
    let only = NodeId::FIRST;
    Ok(Quorum {
        controller: Some(only),
        voters: [only].into(),
        log_ends: [(only, 0)].into(),
        ..Quorum::default()
    })
}
