//! A topic and its settings, as every verb prints them. The settings are empty if the user may not
//! see them.

use std::time::Duration;

use serde_json::{Value, json};
use tidelog_client::Topic;
use tidelog_config::units;

use super::settings::{POLICY, is_unlimited};
use crate::report::Table;

/// Returns the topic as JSON, followed by more fields.
pub fn to_json<const N: usize>(topic: &Topic, more: [(&str, Value); N]) -> Value {
    let mut json = json!({
        "name": topic.name,
        "id": topic.id,
        "partition_count": topic.partitions,
        "settings": topic.settings,
        "overridden": topic.overridden,
    });
    more.into_iter().for_each(|(name, value)| json[name] = value);
    json
}

pub fn to_text(topic: &Topic) -> String {
    let mut identity = Table::default();
    identity.row(&[&"Topic", &topic.name]).row(&[&"Id", &topic.id]);
    identity.row(&[&"Partitions", &topic.partitions]);
    if topic.settings.is_empty() {
        return format!("{identity}\nThe settings need the right `describe-configs`.\n");
    }
    let mut settings = Table::with_header(&["SETTING", "VALUE", "SOURCE"]);
    for key in topic.settings.keys() {
        let source = if topic.overridden.contains(key) { "topic" } else { "default" };
        settings.row(&[key, &setting(topic, key), &source]);
    }
    format!("{identity}\n{settings}")
}

/// A setting with its unit, in a form that `-c` takes back.
pub fn setting(topic: &Topic, key: &str) -> String {
    let value = topic.settings.get(key).map_or("", String::as_str);
    match (key.rsplit('.').next(), value.parse()) {
        (Some("ms" | "bytes" | "messages"), _) if is_unlimited(value) => "none".to_owned(),
        _ if key == POLICY && value.is_empty() => "none".to_owned(),
        (Some("ms"), Ok(millis)) => units::format_duration(Duration::from_millis(millis)),
        (Some("bytes"), Ok(bytes)) => units::format_size(bytes),
        _ => value.to_owned(),
    }
}
