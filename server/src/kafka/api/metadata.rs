//! Metadata 0 to 13. An auto-created topic is described in the same response, where Kafka would have
//! the client ask again. Kafka's internal topics are never auto-created.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use tidelog_coordinator::catalog::{NewTopic, check_name};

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
        let mut topics = Vec::new();
        if let Some(wanted) = self.topics.filter(|all| call.version > 0 || !all.is_empty()) {
            for topic in distinct(wanted, |it| (it.topic_id, it.name.clone())) {
                topics.push(look_up(call, topic, may_create).await);
            }
        } else {
            topics.extend(call.access.topics().iter().map(|topic| describe(topic)));
        }
        let node = MetadataResponseBroker::default()
            .with_node_id(NODE)
            .with_host(call.host.clone())
            .with_port(call.port);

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
            .with_brokers(vec![node])
            .with_cluster_id(Some(call.endpoint.cluster_id.clone()))
            .with_controller_id(NODE)
            .with_topics(topics)
    }
}

async fn look_up(
    call: &Call,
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
            created.map_err(|error| {
                Refusal::from(error).recode(Code::KafkaStorageError, Code::LeaderNotAvailable)
            })
        }
        found => found,
    };
    found.map(|topic| describe(&topic)).unwrap_or_else(|refusal| {
        let name = wanted.name.or((call.version < 12).then(TopicName::default));
        MetadataResponseTopic::default()
            .with_error_code(refusal.code)
            .with_name(name)
            .with_topic_id(wanted.topic_id)
    })
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.def.partitions()).map(|partition| {
        let described = MetadataResponsePartition::default()
            .with_partition_index(partition as i32)
            .with_replica_nodes(vec![NODE]);
        match leader_epoch(topic, partition, -1) {
            Ok(epoch) => {
                described.with_leader_id(NODE).with_leader_epoch(epoch).with_isr_nodes(vec![NODE])
            }
            Err(_) => described
                .with_error_code(Code::LeaderNotAvailable.code())
                .with_leader_id(BrokerId(-1))
                .with_offline_replicas(vec![NODE]),
        }
    });
    MetadataResponseTopic::default()
        .with_name(Some(name_of(topic)))
        .with_topic_id(topic.def.id)
        .with_partitions(partitions.collect())
}
