//! Upgrades the topic definitions that earlier releases wrote.
//!
//! Version 0 stored many of Kafka's settings without acting on them, and had different defaults. A
//! topic must behave the same after the upgrade, so the upgrade adds the old defaults to its
//! definition, and drops each stored value that would start to take effect or would be refused.
//!
//! A definition is upgraded in memory each time it is read, so the topic behaves the same whether
//! or not the result has been stored yet. At worst, a crash repeats the warning about a dropped
//! value.

use tidelog_config::{Settings, TopicSettings};

use super::topic::Definition;
use super::{Catalog, key};
use crate::state::Changes;

/// The most topics that one batch of the catalog migrates.
const TOPICS_PER_BATCH: usize = 1000;

/// The settings that were in force in version 0.
const IN_FORCE_IN_VERSION_0: [&str; 13] = [
    "cleanup.policy",
    "delete.retention.ms",
    "durability",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
    "retention.paused",
    "segment.bytes",
    "segment.ms",
];

/// The defaults of version 0 that have changed since.
const DEFAULTS_OF_VERSION_0: [(&str, &str); 2] =
    [("delete.retention.ms", "86400000"), ("message.timestamp.after.max.ms", "-1")];

/// Upgrades a definition that was just read. Returns true if its record has to be rewritten.
pub(super) fn upgrade(definition: &mut Definition) -> bool {
    if definition.version >= Definition::VERSION {
        return !definition.dropped.is_empty();
    }
    definition.version = Definition::VERSION;
    for (key, value) in DEFAULTS_OF_VERSION_0 {
        definition.defaults.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    let must_go = |key: &String, value: &mut String| {
        !IN_FORCE_IN_VERSION_0.contains(&key.as_str()) && !is_harmless(key, value)
    };
    definition.dropped = definition.overrides.extract_if(.., must_go).collect();
    true
}

/// Whether a value that version 0 ignored can be kept: it must be valid, and it must be unable to
/// block a write or delete a record.
fn is_harmless(key: &str, value: &str) -> bool {
    let is_accepted = TopicSettings::canonical(key, value)
        .and_then(|value| TopicSettings::check_honoured(key, &value, &Settings::default()))
        .is_ok();
    // A flush limit only makes syncs happen sooner, and a compression level does nothing until the
    // topic is given a codec.
    let is_safe_in_force = key.starts_with("flush.") || key.ends_with(".level");
    let changes_nothing = || {
        let with_value = DEFAULTS_OF_VERSION_0.into_iter().chain([(key, value)]);
        TopicSettings::resolve(with_value) == TopicSettings::resolve(DEFAULTS_OF_VERSION_0)
    };
    is_accepted && (is_safe_in_force || changes_nothing())
}

impl Catalog {
    /// Rewrites one batch of outdated definitions, and logs a warning for each setting that they
    /// have dropped. Returns the number of records written, which is 0 once none is left.
    pub fn migrate(&self, changes: &mut Changes) -> usize {
        for id in self.outdated.iter().take(TOPICS_PER_BATCH) {
            let topic = &self.topics[id];
            let mut definition = topic.definition().clone();
            let dropped = std::mem::take(&mut definition.dropped);
            for (setting, value) in dropped.iter().filter(|_| !topic.is_deleted()) {
                tracing::warn!(
                    topic = topic.name(),
                    setting,
                    value,
                    "dropped a setting that never had an effect; set it again if you want it"
                );
            }
            changes.put(&key(*id), &definition);
        }
        changes.record_count()
    }
}
