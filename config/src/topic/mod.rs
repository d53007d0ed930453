//! A topic's settings. They carry Kafka's names, and are stored and served in Kafka's form.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_protocol::Compression;

use crate::kind::*;
use crate::table::{Entry, entry, topic_settings};
use crate::units::{GIB, KIB, MIB, format_duration, format_size};
use crate::{SettingError, Settings};

mod inert;
#[cfg(test)]
mod tests;

pub use inert::INERT;
use inert::Inert;

topic_settings! {
    /// Whether an acknowledgement follows the fsync. The two `flush` settings can turn it on.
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
    "delete.retention.ms" => tombstone_grace: Duration = 7 * DAY,
        Millis(Duration::ZERO..=CENTURY);
    /// How long a new record is safe from background compaction.
    "min.compaction.lag.ms" => min_compaction_lag: Duration = Duration::ZERO,
        Millis(Duration::ZERO..=CENTURY);
    /// The longest that a record waits for compaction, whatever the ratio.
    "max.compaction.lag.ms" => max_compaction_lag: Option<Duration> = None,
        OrNone(Millis(MILLISECOND..=CENTURY));
    /// The share of a partition that must be uncompacted for background compaction to start.
    "min.cleanable.dirty.ratio" => min_dirty_ratio: f64 = 0.5, Number(0.0..=1.0_f64);
    /// How far a record's event time may lie ahead of the broker's clock.
    "message.timestamp.after.max.ms" => max_time_ahead: Option<Duration> = Some(HOUR),
        OrNone(Millis(Duration::ZERO..=CENTURY));
    /// How far a record's event time may lie behind the broker's clock.
    "message.timestamp.before.max.ms" => max_time_behind: Option<Duration> = None,
        OrNone(Millis(Duration::ZERO..=CENTURY));
    /// The largest record in a compressed batch, once it is decompressed.
    "max.decompressed.message.bytes" => max_record_bytes: u64 = LARGEST_RECORD,
        Size(1..=LARGEST_RECORD);
    /// The codec in which batches are stored, unless each keeps its producer's.
    "compression.type" => codec: Option<Compression> = None, CODECS;
    /// The level at which the broker compresses with gzip. -1 is gzip's default.
    "compression.gzip.level" => gzip_level: i32 = -1, Number(-1..=9_i32);
    /// The level at which the broker compresses with LZ4.
    "compression.lz4.level" => lz4_level: i32 = 9, Number(1..=17_i32);
    /// The level at which the broker compresses with Zstandard.
    "compression.zstd.level" => zstd_level: i32 = 3, Number(-131_072..=22_i32);
    /// The most records that may be acknowledged before they are synced.
    "flush.messages" => flush_records: Option<u64> = None, OrNone(Number(1..=i64::MAX as u64));
    /// The longest that an acknowledged record may wait for its sync.
    "flush.ms" => flush_delay: Option<Duration> = None, OrNone(Millis(Duration::ZERO..=CENTURY));

    + CLEANUP_POLICY {
        /// Whether only each key's latest value is kept.
        compact: bool = false;
        /// Whether the TTL and the size cap apply.
        delete: bool = true;
    }
}

/// The settings that only a cluster's controller reads. On a broker on its own they are inert.
const CLUSTER_SETTINGS: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];
const HOUR: Duration = Duration::from_secs(3_600);
/// Compaction reaches only sealed segments, so a compacted topic seals them sooner by default.
const COMPACTED_SEGMENT_AGE: Duration = HOUR;
/// The broker starts to sync a write to an `async` topic within this time.
const ASYNC_SYNC_DELAY: Duration = SECOND;
/// Kafka's default for `max.decompressed.message.bytes`, which stands for no limit.
const LARGEST_RECORD: u64 = 2_147_483_639;

const CODECS: OneOf<Option<Compression>> = OneOf(&[
    ("producer", None),
    ("uncompressed", Some(Compression::None)),
    ("gzip", Some(Compression::Gzip)),
    ("snappy", Some(Compression::Snappy)),
    ("lz4", Some(Compression::Lz4)),
    ("zstd", Some(Compression::Zstd)),
]);

const CLEANUP_POLICY: Entry<TopicSettings> = Entry {
    key: "cleanup.policy",
    parse: parse_policy,
    print: print_policy,
    print_for_kafka: print_policy,
};

/// The words of a policy in lower case. An empty list, or `none`, is a policy that keeps everything.
fn policy_words(text: &str) -> Vec<String> {
    // Brackets are how both TOML and Kafka's tools write a list.
    match text.trim().trim_matches(['[', ']']).trim().to_ascii_lowercase().as_str() {
        "" | "none" => Vec::new(),
        list => list.split(',').map(|word| word.trim().to_owned()).collect(),
    }
}

fn parse_policy(settings: &mut TopicSettings, text: &str) -> Result<(), String> {
    (settings.compact, settings.delete) = (false, false);
    for word in policy_words(text) {
        match word.as_str() {
            "compact" if !settings.compact => settings.compact = true,
            "delete" if !settings.delete => settings.delete = true,
            _ => return Err("expected delete, compact, compact,delete or none".to_owned()),
        }
    }
    Ok(())
}

fn print_policy(settings: &TopicSettings) -> String {
    let policy = match (settings.compact, settings.delete) {
        (true, true) => "compact,delete",
        (true, false) => "compact",
        (false, true) => "delete",
        (false, false) => "",
    };
    policy.to_owned()
}

impl TopicSettings {
    /// The value of `retention.ms` or `retention.bytes` that keeps as little as possible. Kafka's
    /// users write it as 0, which is refused here because it is easily taken for "for ever".
    pub const ZERO: &str = "zero";

    /// Checks that there is a topic setting of this name.
    pub fn check_key(key: &str) -> Result<(), SettingError> {
        if Inert::find(key).is_some() { Ok(()) } else { entry_for(key).map(drop) }
    }

    /// Checks one setting, which may have units, and returns its value in Kafka's form: plain
    /// milliseconds or bytes, and -1 for none. A value that is already in that form is unchanged,
    /// so that it reads back as it was given.
    pub fn canonical(key: &str, value: &str) -> Result<String, SettingError> {
        if let Some(inert) = Inert::find(key) {
            return inert.canonical(value);
        }
        let canonical = (entry_for(key)?.print_for_kafka)(&TopicSettings::given([(key, value)])?);
        let value = value.trim();
        let is_in_kafkas_form = match key {
            "cleanup.policy" => return Ok(policy_words(value).join(",")),
            "min.cleanable.dirty.ratio" => {
                value.starts_with(['0', '1']) && value.parse::<f64>().is_ok()
            }
            _ => canonical.parse::<i64>().is_ok() && value.parse::<i64>().is_ok(),
        };
        Ok(if is_in_kafkas_form || is_zero(key, value) { value.to_owned() } else { canonical })
    }

    /// Checks that a broker with these settings would do what a canonical value asks for.
    pub fn check_honoured(key: &str, value: &str, broker: &Settings) -> Result<(), SettingError> {
        if let Some(inert) = Inert::find(key) {
            let is_in_force = broker.is_clustered() && CLUSTER_SETTINGS.contains(&key);
            return inert.check_honoured(value, is_in_force || broker.kafka.accept_replication);
        }
        let asked = TopicSettings::given([(key, value)])?;
        let (size, limit_key, limit) = match key {
            "max.message.bytes" => {
                (asked.max_batch_bytes, "limits.batch_bytes", broker.limits.batch_bytes)
            }
            "max.decompressed.message.bytes" if asked.max_record_bytes != LARGEST_RECORD => {
                let limit = broker.limits.decompressed_bytes;
                (asked.max_record_bytes, "limits.decompressed_bytes", limit)
            }
            _ => return Ok(()),
        };
        SettingError::unless_ordered((key, size), (limit_key, limit), format_size)
    }

    /// The settings in force when `pairs` are laid over the defaults. Later pairs win.
    pub fn resolve<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<TopicSettings, SettingError> {
        let mut settings = TopicSettings::given(pairs)?;
        if !settings.delete {
            (settings.ttl, settings.max_bytes) = (None, None);
        }
        // Syncing sooner than asked is always allowed, so a limit that an `async` topic could
        // exceed makes every acknowledgement wait for its sync.
        settings.sync |= settings.flush_records.is_some()
            || settings.flush_delay.is_some_and(|delay| delay < ASYNC_SYNC_DELAY);
        SettingError::unless_ordered(
            ("min.compaction.lag.ms", settings.min_compaction_lag),
            ("max.compaction.lag.ms", settings.max_compaction_lag.unwrap_or(Duration::MAX)),
            format_duration,
        )?;
        Ok(settings)
    }

    /// Every setting, in canonical form.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        TABLE.iter().map(|entry| (entry.key.to_owned(), (entry.print_for_kafka)(self))).collect()
    }

    /// Like `resolve`, but keeps values that are not in force, and checks each only by itself.
    pub fn given<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<TopicSettings, SettingError> {
        let mut settings = TopicSettings::default();
        let mut has_segment_age = false;
        for (key, value) in pairs.into_iter().filter(|(key, _)| Inert::find(key).is_none()) {
            entry_for(key)?.set(&mut settings, if is_zero(key, value) { "1" } else { value })?;
            has_segment_age |= key == "segment.ms";
        }
        if settings.compact && !has_segment_age {
            settings.segment_age = COMPACTED_SEGMENT_AGE;
        }
        Ok(settings)
    }

    /// The level at which the broker compresses with `codec`, if that has levels.
    pub fn compression_level(&self, codec: Compression) -> Option<i32> {
        match codec {
            Compression::Gzip => Some(self.gzip_level),
            Compression::Lz4 => Some(self.lz4_level),
            Compression::Zstd => Some(self.zstd_level),
            _ => None,
        }
    }
}

fn is_zero(key: &str, value: &str) -> bool {
    matches!(key, "retention.ms" | "retention.bytes") && value == TopicSettings::ZERO
}

fn entry_for(key: &str) -> Result<&'static Entry<TopicSettings>, SettingError> {
    Entry::find(TABLE, key).ok_or_else(|| {
        let known: Vec<&str> = TABLE.iter().map(|entry| entry.key).collect();
        let advice = format!("a topic's settings are {}", known.join(", "));
        SettingError::unknown(key, known, &advice)
    })
}
