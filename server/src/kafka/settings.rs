//! Topic settings as Kafka's clients give and expect them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use tidelog_broker::Topic;
use tidelog_config::{INERT, TopicSettings};
use tidelog_coordinator::catalog::TopicDef;

use super::call::Call;
use super::error::{Refusal, refuse};

/// The kinds of resource that have settings.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

/// Where a value comes from.
pub const SET_ON_TOPIC: i8 = 1;
pub const SET_ON_BROKER: i8 = 4;
const DEFAULT: i8 = 5;

/// The settings for which Kafka writes "no limit" as the largest number, and would refuse -1.
const UNLIMITED_AS_MAX: [&str; 5] = [
    "flush.messages",
    "flush.ms",
    "max.compaction.lag.ms",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
];

/// Each setting's name, value and source. For a topic that is `replicated`, `min.insync.replicas` is the
/// value in force, which follows the number of copies.
pub fn describe<'a>(
    topic: &'a TopicDef,
    replicated: Option<&Topic>,
) -> impl Iterator<Item = (String, String, i8)> + use<'a> {
    let inert = INERT.iter().filter(|it| it.is_current);
    let mut all: BTreeMap<String, String> =
        inert.map(|it| (it.key.into(), it.default.into())).collect();
    all.extend(topic.configured_settings());
    all.extend(
        replicated
            .map(|it| ("min.insync.replicas".to_owned(), it.placement(0).min_in_sync.to_string())),
    );
    for key in UNLIMITED_AS_MAX {
        if let Some(value) = all.get_mut(key).filter(|value| **value == "-1") {
            *value = i64::MAX.to_string();
        }
    }
    all.into_iter().map(|(key, value)| {
        let source = if topic.overridden().any(|it| *it == key) { SET_ON_TOPIC } else { DEFAULT };
        (key, value, source)
    })
}

/// Kafka's number for the type of a setting. The broker checks no value against it.
pub fn type_of(key: &str, value: &str) -> i8 {
    let [boolean, string, int, long, double, list] = [1, 2, 3, 5, 6, 7];
    let long_suffixes = [".ms", "retention.bytes", "lag.bytes", "flush.messages"];
    match value {
        _ if is_list(key) => list,
        _ if long_suffixes.iter().any(|end| key.ends_with(end)) => long,
        _ if key.ends_with(".ratio") => double,
        "true" | "false" => boolean,
        _ if value.parse::<i64>().is_ok() => int,
        _ => string,
    }
}

pub fn is_list(key: &str) -> bool {
    ["cleanup.policy", ".throttled.replicas", ".listeners"].iter().any(|end| key.ends_with(end))
}

/// Adds a setting from a request to `settings`.
pub fn add(
    settings: &mut BTreeMap<String, String>,
    key: &str,
    value: &Option<StrBytes>,
) -> Result<(), Refusal> {
    let Some(value) = value.as_deref().map(str::trim) else {
        return refuse(Code::InvalidConfig, format!("{key:?} cannot be null"));
    };
    let value = match (key, value) {
        // Kafka's users set 0 to empty a topic, which Tidelog spells `zero`.
        ("retention.ms" | "retention.bytes", "0") => TopicSettings::ZERO.to_owned(),
        _ => value.to_owned(),
    };
    match settings.insert(key.to_owned(), value) {
        None => Ok(()),
        Some(_) => refuse(Code::InvalidRequest, format!("{key:?} is given twice")),
    }
}

/// The topic that a request wants to alter. No other kind of resource can be altered.
pub fn topic(call: &Call, resource_type: i8, name: &str) -> Result<Arc<Topic>, Refusal> {
    let why = "only a topic's settings can be changed; the broker's are fixed when it starts";
    if resource_type == TOPIC { call.topic_named(name) } else { refuse(Code::InvalidRequest, why) }
}
