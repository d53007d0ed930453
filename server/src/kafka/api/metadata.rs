//! Metadata 0 to 13. An auto-created topic is described in the same response, where Kafka would have
//! the client ask again. Kafka's internal topics are never auto-created.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use tidelog_coordinator::catalog::{NewTopic, check_name};
use tidelog_protocol::ErrorKind;

use super::prelude::*;

/// Tools subscribe to these to read Kafka's own state. An ordinary topic of that name would mislead
/// them, and anyone could write to it.
const KAFKAS_INTERNAL_TOPICS: [&str; 4] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"];

impl Api for MetadataRequest {
    const SERVED: RangeInclusive<i16> = 0..=13;
    const FIELDS: &[Field] = fields! {
        topics: [topic_id: UUID.since(10), name: STRING], allow_auto_topic_creation: BOOL.since(4),
        include_cluster_authorized_operations: BOOL.since(8).until(10),
        include_topic_authorized_operations: BOOL.since(8)
    };

    async fn answer(self, call: &Call) -> MetadataResponse {
        let may_create =
            self.allow_auto_topic_creation && call.access.settings().kafka.auto_create_topics;
        call.access.wait_for_failover().await;
        let (nodes, mut topics) = (Nodes::of(call), Vec::new());
        if let Some(wanted) = self.topics.filter(|all| call.version > 0 || !all.is_empty()) {
            for topic in distinct(wanted, |it| (it.topic_id, it.name.clone())) {
                topics.push(look_up(call, &nodes, topic, may_create).await);
            }
        } else {
            topics.extend(call.access.topics().iter().map(|topic| describe(&nodes, topic)));
        }
        let brokers = nodes.live.iter().cloned().map(|node| {
            MetadataResponseBroker::default()
                .with_node_id(node.id)
                .with_host(node.host)
                .with_port(node.port)
                .with_rack(node.rack)
        });

        let asked = self.include_topic_authorized_operations;
        for topic in topics.iter_mut().filter(|topic| topic.error_code == 0) {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations =
                operations(asked, &call.access, Resource::Topic, name);
        }
        let asked = self.include_cluster_authorized_operations;
        let allowed = operations(asked, &call.access, Resource::Broker, "");
        MetadataResponse::default()
            .with_cluster_authorized_operations(allowed)
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(call.endpoint.cluster_id.clone()))
            .with_controller_id(nodes.controller())
            .with_topics(topics)
    }
}

async fn look_up(
    call: &Call,
    nodes: &Nodes,
    wanted: MetadataRequestTopic,
    may_create: bool,
) -> MetadataResponseTopic {
    let name = wanted.name.as_ref().map_or("", |name| name.as_str());
    let may_create = may_create && !KAFKAS_INTERNAL_TOPICS.contains(&name);
    let found = match call.topic(name, wanted.topic_id) {
        Err(_) if wanted.topic_id.is_nil() && check_name(name).is_err() => {
            Err(Refusal::of(Code::InvalidTopicException))
        }
        Err(_) if wanted.topic_id.is_nil() && may_create => {
            let new = NewTopic { name: name.to_owned(), ..NewTopic::default() };
            let created = call.access.create_topic(new, true).await.map(|(topic, _)| topic);
            created.map_err(|error| match error.kind() {
                // Clients ask again on this code, and on few others.
                ErrorKind::Unavailable | ErrorKind::OutcomeUnknown if nodes.is_cluster() => {
                    Refusal::of(Code::LeaderNotAvailable)
                }
                _ => Refusal::from(error).recode(Code::KafkaStorageError, Code::LeaderNotAvailable),
            })
        }
        found => found,
    };
    found.map(|topic| describe(nodes, &topic)).unwrap_or_else(|refusal| {
        let name = wanted.name.or((call.version < 12).then(TopicName::default));
        MetadataResponseTopic::default()
            .with_error_code(refusal.code)
            .with_name(name)
            .with_topic_id(wanted.topic_id)
    })
}

fn describe(nodes: &Nodes, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.def.partitions()).map(|partition| {
        let replicas = nodes.replicas(topic, partition);
        MetadataResponsePartition::default()
            .with_partition_index(partition as i32)
            .with_error_code(replicas.leader.map_or(Code::LeaderNotAvailable.code(), |_| 0))
            .with_leader_id(replicas.leader.unwrap_or(NO_NODE))
            .with_leader_epoch(replicas.epoch)
            .with_replica_nodes(replicas.all)
            .with_isr_nodes(replicas.in_sync)
            .with_offline_replicas(replicas.offline)
    });
    MetadataResponseTopic::default()
        .with_name(Some(name_of(topic)))
        .with_topic_id(topic.def.id)
        .with_partitions(partitions.collect())
}
