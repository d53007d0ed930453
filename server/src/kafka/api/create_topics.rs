//! CreateTopics 2 to 7. A replication factor above the number of nodes needs
//! `kafka.accept_replication`, and each node then has one copy. A cluster places the copies itself.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use tidelog_coordinator::catalog::{NewTopic, TopicDef, check_name};

use super::prelude::*;
use crate::kafka::settings;

/// The most topics in one request, as in Kafka.
const MAX_TOPICS: usize = 10_000;

/// The prefix of MirrorMaker's client id under `examples/mirror/mm2.properties`.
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

    async fn answer(self, call: &Call) -> CreateTopicsResponse {
        let (count, mut results) = (self.topics.len(), Vec::new());
        for (wanted, is_unique) in once_each(self.topics, |topic| topic.name.clone()) {
            let created = match is_unique {
                _ if count > MAX_TOPICS => {
                    let why = format!("a request makes at most {MAX_TOPICS} topics");
                    refuse(Code::PolicyViolation, why)
                }
                Ok(()) => create(call, &wanted, self.validate_only).await,
                Err(refusal) => Err(refusal),
            };
            let result = with_outcome!(CreatableTopicResult, &created).with_name(wanted.name);
            results.push(match created {
                Ok(topic) => describe(call, &topic, result),
                Err(_) => result,
            });
        }
        CreateTopicsResponse::default().with_topics(results)
    }
}

async fn create(
    call: &Call,
    wanted: &CreatableTopic,
    validate_only: bool,
) -> Result<TopicDef, Refusal> {
    check_name(&wanted.name).map_err(|why| Refusal::because(Code::InvalidTopicException, why))?;
    let (name, partitions) = (wanted.name.to_string(), partitions(call, wanted)?);
    let replicas = u32::try_from(wanted.replication_factor).ok().filter(|count| *count > 0);
    let mut new = NewTopic { name, partitions, replicas, ..NewTopic::default() };
    for config in &wanted.configs {
        settings::add(&mut new.settings, &config.name, &config.value)?;
    }
    if call.client_id.starts_with(MIRROR_CLIENT_ID) {
        for (key, value) in MIRROR_DEFAULTS {
            new.settings.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    // Some clients create their topics at every start, and expect TOPIC_ALREADY_EXISTS before any
    // complaint about the replication factor.
    let preview = call.access.preview_topic(new.clone()).await?;
    let (factor, nodes) = (wanted.replication_factor, Nodes::of(call));
    let problem = match replicas.map(|count| call.access.check_replicas(count)) {
        None if factor != -1 => Some("it must be at least 1, or -1 for the default".to_owned()),
        Some(Err(error)) if nodes.is_cluster() => Some(error.to_string()),
        Some(Err(_)) => Some(
            "Tidelog is one node and stores one copy; ask for 1, or set kafka.accept_replication=true to have more accepted".to_owned(),
        ),
        _ => None,
    };
    if let Some(problem) = problem {
        let why = format!("the replication factor cannot be {factor}: {problem}");
        return refuse(Code::InvalidReplicationFactor, why);
    }
    if validate_only {
        return Ok(preview);
    }
    let (topic, _) = call.access.create_topic(new, false).await.map_err(Refusal::of_controller)?;
    let copies = nodes.copies(replicas);
    if replicas.is_some_and(|asked| asked > copies) {
        let has = if copies == 1 { "one".to_owned() } else { copies.to_string() };
        tracing::warn!(topic = topic.def.name(), "asked for {factor} copies, but has {has}");
    }
    Ok(topic.def.clone())
}

fn partitions(call: &Call, wanted: &CreatableTopic) -> Result<Option<u32>, Refusal> {
    let mut indexes: Vec<_> = wanted.assignments.iter().map(|it| it.partition_index).collect();
    indexes.sort_unstable();
    if indexes.is_empty() {
        return match wanted.num_partitions {
            -1 => Ok(None),
            count @ 1.. => Ok(Some(count as u32)),
            _ => refuse(Code::InvalidPartitions, "a topic needs at least one partition"),
        };
    }
    if wanted.num_partitions != -1 || wanted.replication_factor != -1 {
        return refuse(Code::InvalidRequest, "give either counts or assignments, not both");
    }
    if !indexes.iter().copied().eq(0..indexes.len() as i32) {
        let why = "partitions are numbered from 0, without gaps";
        return refuse(Code::InvalidReplicaAssignment, why);
    }
    wanted
        .assignments
        .iter()
        .try_for_each(|assignment| check_assignment(call, &assignment.broker_ids))?;
    Ok(Some(indexes.len() as u32))
}

/// Accepts a partition's assignment only if it leaves no choice.
pub fn check_assignment(call: &Call, assigned: &[BrokerId]) -> Result<(), Refusal> {
    let nodes = Nodes::of(call);
    let why = match nodes.is_cluster() {
        true => "a cluster places the copies itself; give counts instead of assignments".to_owned(),
        false if assigned == [nodes.own] => return Ok(()),
        false => format!("the only node is {}", nodes.own.0),
    };
    refuse(Code::InvalidReplicaAssignment, why)
}

fn describe(call: &Call, topic: &TopicDef, result: CreatableTopicResult) -> CreatableTopicResult {
    let result = result.with_topic_id(topic.id);
    if call.access.with_visible_settings(topic).is_none() {
        // Older versions have no such field, and say nothing of the settings.
        let code = if call.version >= 5 { Code::TopicAuthorizationFailed.code() } else { 0 };
        return result.with_topic_config_error_code(code);
    }
    let in_service = call.access.topic_by_id(topic.id).filter(|_| call.settings().is_clustered());
    let configs = settings::describe(topic, in_service.as_deref()).map(|(name, value, source)| {
        CreatableTopicConfigs::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_config_source(source)
    });
    result
        .with_num_partitions(topic.partitions() as i32)
        .with_replication_factor(Nodes::of(call).copies(topic.replicas()) as i16)
        .with_configs(Some(configs.collect()))
}
