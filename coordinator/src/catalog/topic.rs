//! One topic's definition, and the rules for its name, partitions and settings.

use std::collections::BTreeMap;

use tidelog_config::{SettingError, Settings, TopicSettings};
use tidelog_protocol::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::migration;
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
    pub(super) defaults: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) overrides: BTreeMap<String, String>,
    #[prost(bool, tag = "5")]
    deleted: bool,
    /// Which meaning its settings have. See [`migration`].
    #[prost(uint32, tag = "6")]
    pub(super) version: u32,
    /// The settings that a migration has dropped, until they have been logged.
    #[prost(btree_map = "string, string", tag = "7")]
    pub(super) dropped: BTreeMap<String, String>,
    /// Producers with lower ids are older than the topic.
    #[prost(int64, tag = "8")]
    first_producer_id: i64,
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

impl Definition {
    /// Its settings, of which the later win.
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.defaults.iter().chain(&self.overrides).map(|(key, value)| (&**key, &**value))
    }
}

impl TopicDef {
    pub(super) fn new(
        new: NewTopic,
        id: Uuid,
        first_producer_id: i64,
        broker: &Settings,
    ) -> Result<TopicDef> {
        check_name(&new.name)?;
        let partitions = new.partitions.unwrap_or(broker.topic.partitions);
        if partitions == 0 {
            return Err(ErrorKind::InvalidArgument.because("a topic needs at least one partition"));
        }
        let definition = Definition {
            name: new.name,
            partitions,
            defaults: broker.topic.defaults.clone(),
            overrides: accept(&new.settings, &BTreeMap::new(), broker)?,
            version: migration::VERSION,
            first_producer_id,
            ..Definition::default()
        };
        TopicDef::resolve(id, definition)
    }

    pub(super) fn resolve(id: Uuid, definition: Definition) -> Result<TopicDef> {
        let settings = TopicSettings::resolve(definition.pairs());
        Ok(TopicDef { id, settings: settings.map_err(invalid_setting)?, definition })
    }

    pub(super) fn altered(&self, alteration: &Alteration, broker: &Settings) -> Result<TopicDef> {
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
        definition.overrides.extend(accept(&alteration.set, &self.all_settings(), broker)?);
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

    /// Producers with lower ids may have written to an earlier topic of its name.
    pub fn first_producer_id(&self) -> i64 {
        self.definition.first_producer_id
    }

    /// Each setting that was given to this topic, as it was given, and the others as they are in
    /// force. So a topic that only compacts shows no TTL unless it was given one.
    pub fn all_settings(&self) -> BTreeMap<String, String> {
        self.overlay(&self.settings)
    }

    /// Like [`TopicDef::all_settings`], but a default is shown even while it is not in force, as
    /// Kafka shows it.
    pub fn configured_settings(&self) -> BTreeMap<String, String> {
        self.overlay(&TopicSettings::given(self.definition.pairs()).unwrap_or(self.settings))
    }

    fn overlay(&self, others: &TopicSettings) -> BTreeMap<String, String> {
        let mut all = others.to_map();
        for (key, value) in &self.definition.overrides {
            let value = if value == TopicSettings::ZERO { "0" } else { value.as_str() };
            all.insert(key.clone(), value.to_owned());
        }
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

/// Checks the `given` settings, and returns them in canonical form. A value that the topic has at
/// `present` is always accepted, so that described settings can be written back after the broker's
/// own have changed.
fn accept(
    given: &BTreeMap<String, String>,
    present: &BTreeMap<String, String>,
    broker: &Settings,
) -> Result<BTreeMap<String, String>> {
    let pair = |(key, value): (&String, &String)| {
        // Only Kafka's wire can set a limit of zero, but any may write it back.
        let keeps_zero = matches!(key.as_str(), "retention.ms" | "retention.bytes")
            && value == "0"
            && present.get(key) == Some(value);
        let value =
            TopicSettings::canonical(key, if keeps_zero { TopicSettings::ZERO } else { value })?;
        if present.get(key) != Some(&value) {
            TopicSettings::check_honoured(key, &value, broker)?;
        }
        Ok((key.clone(), value))
    };
    given.iter().map(pair).collect::<Result<_, SettingError>>().map_err(invalid_setting)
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
    ErrorKind::TopicNotFound
        .because(format!("topic {name:?} does not exist"))
        .with_advice("see `tidelog topic list`, or make it with `tidelog topic create`")
        .with_suggestion(suggest(name, known))
}
