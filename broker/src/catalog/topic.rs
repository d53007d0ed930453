//! One topic's definition, and the rules for its name, partitions and settings.

use std::collections::BTreeMap;

use tidelog_config::{NewTopicSettings, SettingError, TopicSettings};
use tidelog_protocol::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::names::suggest;

const MAX_NAME_LEN: usize = 249;

/// A topic as the catalog stores it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Definition {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    partitions: u32,
    /// The broker's defaults when the topic was made. A change to those must not shorten its TTL.
    #[prost(btree_map = "string, string", tag = "3")]
    defaults: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    overrides: BTreeMap<String, String>,
    #[prost(bool, tag = "5")]
    deleted: bool,
}

#[derive(Clone, Debug)]
pub struct TopicDef {
    pub id: Uuid,
    /// The settings in force.
    pub settings: TopicSettings,
    definition: Definition,
}

#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<u32>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Alteration {
    pub partitions: Option<u32>,
    pub set: BTreeMap<String, String>,
    pub unset: Vec<String>,
}

impl TopicDef {
    pub(super) fn new(new: NewTopic, id: Uuid, broker: &NewTopicSettings) -> Result<TopicDef> {
        check_name(&new.name)?;
        let partitions = new.partitions.unwrap_or(broker.partitions);
        if partitions == 0 {
            return Err(ErrorKind::InvalidArgument.because("a topic needs at least one partition"));
        }
        let definition = Definition {
            name: new.name,
            partitions,
            defaults: broker.defaults.clone(),
            overrides: canonical(&new.settings)?,
            deleted: false,
        };
        TopicDef::resolve(id, definition)
    }

    pub(super) fn resolve(id: Uuid, definition: Definition) -> Result<TopicDef> {
        let pairs = definition.defaults.iter().chain(&definition.overrides);
        let settings = TopicSettings::resolve(pairs.map(|(key, value)| (&**key, &**value)));
        Ok(TopicDef { id, settings: settings.map_err(invalid_setting)?, definition })
    }

    pub(super) fn altered(&self, alteration: &Alteration) -> Result<TopicDef> {
        let mut definition = self.definition.clone();
        definition.partitions = alteration.partitions.unwrap_or(self.partitions());
        if definition.partitions < self.partitions() {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {:?} has {} partitions, and their number can only grow",
                self.name(),
                self.partitions()
            )));
        }
        for key in &alteration.unset {
            TopicSettings::check_key(key).map_err(invalid_setting)?;
            if alteration.set.contains_key(key) {
                return Err(
                    ErrorKind::InvalidSetting.because(format!("{key} is both set and unset"))
                );
            }
            definition.overrides.remove(key);
        }
        definition.overrides.extend(canonical(&alteration.set)?);
        TopicDef::resolve(self.id, definition)
    }

    pub(super) fn doomed(&self) -> TopicDef {
        let definition = Definition { deleted: true, ..self.definition.clone() };
        TopicDef { definition, ..*self }
    }

    pub(super) fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn partitions(&self) -> u32 {
        self.definition.partitions
    }

    /// Every setting in force, and any of Kafka's that were set although they change nothing.
    pub fn all_settings(&self) -> BTreeMap<String, String> {
        let mut all = self.definition.overrides.clone();
        all.extend(self.settings.to_map());
        all
    }

    /// The names of the settings that were set on this topic.
    pub fn overridden(&self) -> impl Iterator<Item = &String> {
        self.definition.overrides.keys()
    }

    pub fn is_deleted(&self) -> bool {
        self.definition.deleted
    }
}

fn canonical(settings: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let pair = |(key, value): (&String, &String)| {
        Ok((key.clone(), TopicSettings::canonical(key, value).map_err(invalid_setting)?))
    };
    settings.iter().map(pair).collect()
}

fn invalid_setting(error: SettingError) -> Error {
    ErrorKind::InvalidSetting.because(error.to_string())
}

/// Kafka's rule.
pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let message = match name {
        "" => "a topic's name cannot be empty".to_owned(),
        _ if name.len() > MAX_NAME_LEN => {
            format!("a topic's name has at most {MAX_NAME_LEN} bytes, not {}", name.len())
        }
        "." | ".." => format!("{name:?} cannot be a topic's name"),
        _ if name.chars().all(is_allowed) => return Ok(()),
        _ => format!(
            "{name:?} cannot be a topic's name: use ASCII letters, digits, '.', '_' and '-'"
        ),
    };
    Err(ErrorKind::InvalidArgument.because(message))
}

/// The error for a name that is not among the `known`.
pub fn topic_not_found<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    if let Err(error) = check_name(name) {
        return error;
    }
    let advice = match suggest(name, known) {
        Some(other) => format!("did you mean {other:?}?"),
        None => "see `tidelog topic list`, or make it with `tidelog topic create`".to_owned(),
    };
    ErrorKind::TopicNotFound.because(format!("topic {name:?} does not exist; {advice}"))
}
