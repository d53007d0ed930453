//! CreateTopics 2 to 7. A replication factor above 1 needs `kafka.accept_replication`, and one copy
//! is stored all the same.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};

use super::prelude::*;
use crate::kafka::settings;
use tidelog_coordinator::catalog::{NewTopic, TopicDef, check_name};

/// In one request, as in Kafka.
const MAX_TOPICS: usize = 10_000;

/// How the client id of MirrorMaker begins under `examples/mirror/mm2.properties`.
const MIRROR_CLIENT_ID: &str = "tidelog-mirror";

/// What a topic that MirrorMaker makes gets for the settings that it leaves out.
///
/// MirrorMaker never copies a value that comes from the source broker's own configuration file. A
/// setting that is missing could therefore have any value there, and only these are sure to keep
/// every record that the source keeps.
const MIRROR_DEFAULTS: [(&str, &str); 5] = [
    ("cleanup.policy", ""),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("message.timestamp.after.max.ms", "-1"),
    ("message.timestamp.before.max.ms", "-1"),
];

impl Api for CreateTopicsRequest {
    const SERVED: RangeInclusive<i16> = 2..=7;
    const FIELDS: &[Field] = fields! {
        topics: [
            name: STRING, num_partitions: INT32, replication_factor: INT16,
            assignments: [partition_index: INT32, broker_ids: [INT32]],
            configs: [name: STRING, value: STRING]
        ],
        timeout_ms: INT32, validate_only: BOOL
    };

    async fn answer(self, call: Call) -> CreateTopicsResponse {
        let (validate_only, count) = (self.validate_only, self.topics.len());
        let topics = call.answer_each(
            once_each(self.topics, |it| it.name.clone()),
            move |call, (wanted, is_alone)| async move {
                let created = match is_alone {
                    _ if count > MAX_TOPICS => Err(Refusal::because(
                        Code::PolicyViolation,
                        format!("a request makes at most {MAX_TOPICS} topics"),
                    )),
                    Ok(()) => create(&call, &wanted, validate_only).await,
                    Err(refusal) => Err(refusal),
                };
                let Refusal { code, message } = Refusal::in_outcome(&created);
                let result = created.map_or_else(
                    |_| CreatableTopicResult::default(),
                    |topic| encode(&call, &topic),
                );
                result.with_name(wanted.name).with_error_code(code).with_error_message(message)
            },
        );
        CreateTopicsResponse::default().with_topics(topics.await)
    }
}

async fn create(
    call: &Call,
    wanted: &CreatableTopic,
    validate_only: bool,
) -> Result<TopicDef, Refusal> {
    check_name(&wanted.name)
        .map_err(|error| Refusal::because(Code::InvalidTopicException, error))?;
    let mut new = NewTopic {
        name: wanted.name.to_string(),
        partitions: partitions(wanted)?,
        settings: BTreeMap::new(),
    };
    wanted
        .configs
        .iter()
        .try_for_each(|it| settings::add(&mut new.settings, &it.name, &it.value))?;
    if call.client_id.starts_with(MIRROR_CLIENT_ID) {
        for (key, value) in MIRROR_DEFAULTS {
            new.settings.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    // Clients that make a topic each time they start count on hearing that it exists.
    let preview = call.broker.preview_topic(new.clone()).await?;
    let factor = wanted.replication_factor;
    let problem = match factor {
        -1 | 1 => None,
        2.. if call.broker.settings().kafka.accept_replication => None,
        2.. => Some(
            "Tidelog is one node and stores one copy; ask for 1, or set kafka.accept_replication=true to have more accepted",
        ),
        _ => Some("it must be at least 1, or -1 for the default"),
    };
    if let Some(problem) = problem {
        return Err(Refusal::because(
            Code::InvalidReplicationFactor,
            format!("the replication factor cannot be {factor}: {problem}"),
        ));
    }
    if validate_only {
        return Ok(preview);
    }
    let (topic, _) = call.broker.create_topic(new, false).await?;
    if factor > 1 {
        tracing::warn!(topic = topic.def.name(), "asked for {factor} copies, but has one");
    }
    Ok(topic.def.clone())
}

fn partitions(wanted: &CreatableTopic) -> Result<Option<u32>, Refusal> {
    let mut indexes: Vec<_> = wanted.assignments.iter().map(|it| it.partition_index).collect();
    indexes.sort_unstable();
    match wanted.num_partitions {
        -1 if indexes.is_empty() => Ok(None),
        count @ 1.. if indexes.is_empty() => Ok(Some(count as u32)),
        _ if indexes.is_empty() => {
            Err(Refusal::because(Code::InvalidPartitions, "a topic needs at least one partition"))
        }
        count if count != -1 || wanted.replication_factor != -1 => Err(Refusal::because(
            Code::InvalidRequest,
            "give either counts or assignments, not both",
        )),
        _ if !indexes.iter().copied().eq(0..indexes.len() as i32) => Err(Refusal::because(
            Code::InvalidReplicaAssignment,
            "partitions are numbered from 0, without gaps",
        )),
        _ => wanted
            .assignments
            .iter()
            .try_for_each(|it| check_replicas(&it.broker_ids))
            .map(|()| Some(indexes.len() as u32)),
    }
}

pub fn check_replicas(nodes: &[BrokerId]) -> Result<(), Refusal> {
    if nodes == [NODE] {
        return Ok(());
    }
    Err(Refusal::because(Code::InvalidReplicaAssignment, format!("the only node is {}", NODE.0)))
}

fn encode(call: &Call, topic: &TopicDef) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_topic_id(topic.id);
    if !call.broker.may(Right::DescribeConfigs, Resource::Topic, topic.name()) {
        // Older versions have no such field, and say nothing of the settings.
        let code = if call.version >= 5 { Code::TopicAuthorizationFailed.code() } else { 0 };
        return result.with_topic_config_error_code(code);
    }
    let configs = settings::describe(topic).map(|(name, value, source)| {
        CreatableTopicConfigs::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_config_source(source)
    });
    result
        .with_num_partitions(topic.partitions() as i32)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()))
}
