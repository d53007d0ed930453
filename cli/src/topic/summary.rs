//! A topic and its settings, as every verb prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tidelog_client::Topic;
use tidelog_config::units;

use super::settings::UNLIMITED;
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
    /// A setting with its unit, in a form that `-c` takes back.
    pub fn setting(&self, key: &str) -> String {
        let value = self.settings.get(key).map_or("", String::as_str);
        match (key.rsplit('.').next(), value.parse()) {
            (Some("ms"), Ok(millis)) => units::format_duration(Duration::from_millis(millis)),
            (Some("bytes"), Ok(bytes)) => units::format_size(bytes),
            (Some("ms" | "bytes"), _) if value == UNLIMITED => "none".to_owned(),
            _ => value.to_owned(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut identity = Table::default();
        identity.row(&[&"Topic", &self.name]).row(&[&"Id", &self.id]);
        identity.row(&[&"Partitions", &self.partition_count]);
        let mut settings = Table::with_header(&["SETTING", "VALUE", "SOURCE"]);
        for key in self.settings.keys() {
            let source = if self.overridden.contains(key) { "topic" } else { "default" };
            settings.row(&[key, &self.setting(key), &source]);
        }
        write!(f, "{identity}\n{settings}")
    }
}
