//! One topic's definition, and the rules for its name, partitions and settings.
//!
//! A topic's settings have two layers: the broker's defaults, copied when the topic was created,
//! and the overrides that were set on the topic itself. [`Definition`] stores both as text, and
//! [`TopicDef`] adds the parsed result.

use std::collections::BTreeMap;

use tidelog_config::{SettingError, Settings, TopicSettings};
use tidelog_protocol::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::names::suggest;

const MAX_NAME_LEN: usize = 249;
/// The first byte of a topic's key in the catalog.
pub(super) const KIND_TOPIC: u8 = 1;

/// A topic as the catalog stores it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Definition {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    partitions: u32,
    /// The broker's defaults when the topic was created. They are copied so that a later change to
    /// the broker's defaults cannot shorten the topic's TTL.
    #[prost(btree_map = "string, string", tag = "3")]
    pub(super) defaults: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) overrides: BTreeMap<String, String>,
    #[prost(bool, tag = "5")]
    deleted: bool,
    /// The version under which the settings were written. The `migration` module upgrades old ones.
    #[prost(uint32, tag = "6")]
    pub(super) version: u32,
    /// The settings that a migration has dropped. They stay here until a warning has been logged.
    #[prost(btree_map = "string, string", tag = "7")]
    pub(super) dropped: BTreeMap<String, String>,
    /// Producers with lower ids are older than the topic.
    #[prost(int64, tag = "8")]
    first_producer_id: i64,
    /// How many copies were asked for. Without a number, the cluster chooses.
    #[prost(uint32, optional, tag = "9")]
    replicas: Option<u32>,
}

/// A topic's stored definition, with its id and its parsed settings.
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
    /// How many copies of each partition to keep.
    pub replicas: Option<u32>,
    pub settings: BTreeMap<String, String>,
}

/// A request to change a topic. Whatever it does not mention stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Alteration {
    pub partitions: Option<u32>,
    pub replicas: Option<u32>,
    pub set: BTreeMap<String, String>,
    pub unset: Vec<String>,
}

impl Definition {
    /// The version of the definitions that this release writes.
    pub(super) const VERSION: u32 = 1;

    /// The defaults and then the overrides. A later pair replaces an earlier one with the same key.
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
            overrides: validate_settings(&new.settings, &BTreeMap::new(), broker)?,
            version: Definition::VERSION,
            first_producer_id,
            replicas: new.replicas,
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
        definition.replicas = alteration.replicas.or(self.replicas());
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
                let why = format!("{key} is both set and unset");
                return Err(ErrorKind::InvalidSetting.because(why));
            }
            definition.overrides.remove(key);
        }
        let set = validate_settings(&alteration.set, &self.all_settings(), broker)?;
        definition.overrides.extend(set);
        TopicDef::resolve(self.id, definition)
    }

    pub(super) fn marked_deleted(&self) -> TopicDef {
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

    /// How many copies were asked for, if any number was.
    pub fn replicas(&self) -> Option<u32> {
        self.definition.replicas
    }

    /// The value that was given for a setting on this topic itself.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.definition.overrides.get(key).map(String::as_str)
    }

    /// The key of the topic's record in the catalog.
    pub fn key(&self) -> Vec<u8> {
        key(self.id)
    }
    /// The end of the reserved producer ids when this topic was created. A producer with a lower id
    /// may have written to an earlier topic of the same name.
    pub fn first_producer_id(&self) -> i64 {
        self.definition.first_producer_id
    }

    /// Every setting, as shown to users: an override as it was given, and any other setting as it
    /// is in force. For example, a topic that only compacts shows no TTL unless it was given one.
    pub fn all_settings(&self) -> BTreeMap<String, String> {
        self.with_overrides(&self.settings)
    }

    /// Like [`TopicDef::all_settings`], but a default is shown even while it is not in force, as
    /// Kafka shows it.
    pub fn configured_settings(&self) -> BTreeMap<String, String> {
        self.with_overrides(&TopicSettings::given(self.definition.pairs()).unwrap_or(self.settings))
    }

    fn with_overrides(&self, others: &TopicSettings) -> BTreeMap<String, String> {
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

/// Checks the `given` settings, and returns them in canonical form. A value that the topic already
/// has in `current` is always accepted, so that a client can describe a topic and write the result
/// back even after the broker's own settings have changed.
fn validate_settings(
    given: &BTreeMap<String, String>,
    current: &BTreeMap<String, String>,
    broker: &Settings,
) -> Result<BTreeMap<String, String>> {
    let pair = |(key, value): (&String, &String)| {
        // Only a Kafka client can set a retention limit of zero, but any client may write it back.
        let keeps_zero = matches!(key.as_str(), "retention.ms" | "retention.bytes")
            && value == "0"
            && current.get(key) == Some(value);
        let value =
            TopicSettings::canonical(key, if keeps_zero { TopicSettings::ZERO } else { value })?;
        if current.get(key) != Some(&value) {
            TopicSettings::check_honoured(key, &value, broker)?;
        }
        Ok((key.clone(), value))
    };
    given.iter().map(pair).collect::<Result<_, SettingError>>().map_err(invalid_setting)
}

pub(super) fn key(id: Uuid) -> Vec<u8> {
    [&[KIND_TOPIC][..], id.as_bytes()].concat()
}
fn invalid_setting(error: SettingError) -> Error {
    ErrorKind::InvalidSetting.because(error.to_string())
}

/// Checks a topic's name by Kafka's rule.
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

/// The error for a topic that does not exist. It suggests a similar name from `known`.
pub fn topic_not_found<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    if let Err(error) = check_name(name) {
        return error;
    }
    ErrorKind::TopicNotFound
        .because(format!("topic {name:?} does not exist"))
        .with_advice("see `tidelog topic list`, or make it with `tidelog topic create`")
        .with_suggestion(suggest(name, known))
}
