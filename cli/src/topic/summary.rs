//! A topic and its settings, as every verb prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tidelog_client::Topic;
use tidelog_config::units;

use super::settings::{POLICY, is_unlimited, ttl_in_force};
use crate::report::Table;

#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    id: String,
    pub partition_count: u32,
    settings: BTreeMap<String, String>,
    overridden: Vec<String>,
}

impl From<Topic> for Summary {
    fn from(Topic { name, id, partitions, settings, overridden, .. }: Topic) -> Summary {
        Summary { name, id, partition_count: partitions, settings, overridden }
    }
}

impl Summary {
    /// Returns the summary as JSON, followed by more fields.
    pub fn json_with<const N: usize>(&self, more: [(&str, Value); N]) -> Value {
        let mut json = json!(self);
        more.into_iter().for_each(|(name, value)| json[name] = value);
        json
    }

    /// Whether the user may see its settings.
    pub fn has_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    /// The TTL that is in force, with its unit.
    pub fn ttl(&self) -> String {
        ttl_in_force(&self.settings).map_or_else(|| "none".to_owned(), units::format_duration)
    }

    /// A setting with its unit, in a form that `-c` takes back.
    pub fn setting(&self, key: &str) -> String {
        let value = self.settings.get(key).map_or("", String::as_str);
        match (key.rsplit('.').next(), value.parse()) {
            (Some("ms" | "bytes" | "messages"), _) if is_unlimited(value) => "none".to_owned(),
            _ if key == POLICY && value.is_empty() => "none".to_owned(),
            (Some("ms"), Ok(millis)) => units::format_duration(Duration::from_millis(millis)),
            (Some("bytes"), Ok(bytes)) => units::format_size(bytes),
            _ => value.to_owned(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut identity = Table::default();
        identity.row(&[&"Topic", &self.name]).row(&[&"Id", &self.id]);
        identity.row(&[&"Partitions", &self.partition_count]);
        if !self.has_settings() {
            return writeln!(f, "{identity}\nThe settings need the right `describe-configs`.");
        }
        let mut settings = Table::with_header(&["SETTING", "VALUE", "SOURCE"]);
        for key in self.settings.keys() {
            let source = if self.overridden.contains(key) { "topic" } else { "default" };
            settings.row(&[key, &self.setting(key), &source]);
        }
        write!(f, "{identity}\n{settings}")
    }
}
