//! A topic's settings. They carry Kafka's names, and are stored and served in Kafka's form.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::SettingError;
use crate::error::quote;
use crate::kind::*;
use crate::table::{Entry, entry, topic_settings};
use crate::units::{GIB, KIB, MIB, format_duration};

mod inert;
#[cfg(test)]
mod tests;

pub use inert::INERT;

topic_settings! {
    /// Whether an acknowledgement follows the fsync.
    "durability" => sync: bool = true, OneOf(&[("sync", true), ("async", false)]);
    /// How long a record lives after it is appended. `None` unless the policy includes `delete`.
    "retention.ms" => ttl: Option<Duration> = Some(7 * DAY), OrNone(Millis(MILLISECOND..=CENTURY));
    /// The size cap of each partition. `None` unless the policy includes `delete`.
    "retention.bytes" => max_bytes: Option<u64> = None, OrNone(Size(1..=EXBIBYTE));
    /// Whether expiry is suspended.
    "retention.paused" => paused: bool = false, Switch;
    /// The size at which a segment is sealed.
    "segment.bytes" => segment_bytes: u64 = 256 * MIB, Size(KIB..=2 * GIB);
    /// The age at which a segment is sealed.
    "segment.ms" => segment_age: Duration = 7 * DAY, Millis(MILLISECOND..=CENTURY);
    /// The largest batch. The broker's own limit applies too.
    "max.message.bytes" => max_batch_bytes: u64 = 16 * MIB, Size(1..=GIB);
    /// Whether a record's event time is replaced by its append time.
    "message.timestamp.type" => overrides_times: bool = false,
        OneOf(&[("CreateTime", false), ("LogAppendTime", true)]);
    /// How long a tombstone stays after its first compaction.
    "delete.retention.ms" => tombstone_grace: Duration = DAY, Millis(Duration::ZERO..=CENTURY);
    /// How long a new record is safe from background compaction.
    "min.compaction.lag.ms" => min_compaction_lag: Duration = Duration::ZERO,
        Millis(Duration::ZERO..=CENTURY);
    /// The longest that a record waits for compaction, whatever the ratio.
    "max.compaction.lag.ms" => max_compaction_lag: Option<Duration> = None,
        OrNone(Millis(MILLISECOND..=CENTURY));
    /// The share of a partition that must be uncompacted for background compaction to start.
    "min.cleanable.dirty.ratio" => min_dirty_ratio: f64 = 0.5, Number(0.0..=1.0_f64);

    + CLEANUP_POLICY {
        /// Whether only each key's latest value is kept.
        compact: bool = false;
        /// Whether the TTL and the size cap apply.
        delete: bool = true;
    }
}

/// Compaction reaches only sealed segments, so a compacted topic seals them sooner by default.
const COMPACTED_SEGMENT_AGE: Duration = Duration::from_secs(3_600);

const CLEANUP_POLICY: Entry<TopicSettings> =
    Entry { key: "cleanup.policy", parse: parse_policy, print: print_policy, plain: print_policy };

fn parse_policy(settings: &mut TopicSettings, text: &str) -> Result<(), String> {
    (settings.compact, settings.delete) = (false, false);
    // Brackets are how both TOML and Kafka's tools write a list.
    for word in text.trim_matches(['[', ']']).split(',') {
        match word.trim().to_ascii_lowercase().as_str() {
            "compact" => settings.compact = true,
            "delete" => settings.delete = true,
            _ => return Err("expected delete, compact or compact,delete".to_owned()),
        }
    }
    Ok(())
}

fn print_policy(settings: &TopicSettings) -> String {
    let policy = match (settings.compact, settings.delete) {
        (true, true) => "compact,delete",
        (true, false) => "compact",
        (false, _) => "delete",
    };
    policy.to_owned()
}

impl TopicSettings {
    /// Checks that there is a topic setting of this name.
    pub fn check_key(key: &str) -> Result<(), SettingError> {
        if INERT.iter().any(|(name, _)| *name == key) { Ok(()) } else { entry_for(key).map(drop) }
    }

    /// Checks one setting, which may have units, and returns its value in Kafka's form: plain
    /// milliseconds or bytes, and -1 for none.
    pub fn canonical(key: &str, value: &str) -> Result<String, SettingError> {
        if let Some(checked) = inert::check(key, value) {
            let refusal =
                |why| SettingError::new(format!("{key} cannot be {}: {why}", quote(value)));
            return checked.map(|()| value.to_owned()).map_err(refusal);
        }
        Ok((entry_for(key)?.plain)(&TopicSettings::given([(key, value)])?))
    }

    /// The settings in force when `pairs` are laid over the defaults. Later pairs win.
    pub fn resolve<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<TopicSettings, SettingError> {
        let mut settings = TopicSettings::given(pairs)?;
        if !settings.delete {
            (settings.ttl, settings.max_bytes) = (None, None);
        }
        SettingError::unless_ordered(
            ("min.compaction.lag.ms", settings.min_compaction_lag),
            ("max.compaction.lag.ms", settings.max_compaction_lag.unwrap_or(Duration::MAX)),
            format_duration,
        )?;
        Ok(settings)
    }

    /// Every setting in force, in canonical form.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        TABLE.iter().map(|entry| (entry.key.to_owned(), (entry.plain)(self))).collect()
    }

    /// Like `resolve`, but keeps values that are not in force, and checks each only by itself.
    pub(crate) fn given<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<TopicSettings, SettingError> {
        let mut settings = TopicSettings::default();
        let mut has_segment_age = false;
        for (key, value) in
            pairs.into_iter().filter(|(key, value)| inert::check(key, value).is_none())
        {
            entry_for(key)?.set(&mut settings, value)?;
            has_segment_age |= key == "segment.ms";
        }
        if settings.compact && !has_segment_age {
            settings.segment_age = COMPACTED_SEGMENT_AGE;
        }
        Ok(settings)
    }
}

fn entry_for(key: &str) -> Result<&'static Entry<TopicSettings>, SettingError> {
    Entry::find(TABLE, key).ok_or_else(|| {
        let known: Vec<&str> = TABLE.iter().map(|entry| entry.key).collect();
        let advice = format!("a topic's settings are {}", known.join(", "));
        SettingError::unknown(key, known, &advice)
    })
}
