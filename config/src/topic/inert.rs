//! Kafka's topic settings for features that Tidelog lacks.
//!
//! A value is accepted only if it describes what Tidelog does anyway, or if no client could observe
//! the difference. Any other value is refused by name. Accepted values are stored and read back.

use crate::SettingError;

/// One of Kafka's topic settings that has no field in [`TopicSettings`](super::TopicSettings).
pub struct Inert {
    /// Its name.
    pub key: &'static str,
    /// Kafka's default, which is always accepted.
    pub default: &'static str,
    /// Whether Kafka 4 still has it. The others are described only on topics that set them.
    pub is_current: bool,
    accepts: Accepts,
}

/// Which values other than the default are accepted.
#[derive(Clone, Copy)]
enum Accepts {
    /// Any value of the right type, because no client could observe its effect.
    Any,
    /// Any value of the right type, but only under `kafka.accept_replication`.
    WithReplication,
    /// Any version of Kafka that writes RecordBatch v2.
    CurrentFormat,
    /// None, for this reason.
    Nothing(&'static str),
}

const NO_TIERING: Accepts = Accepts::Nothing("Tidelog has no tiered storage");

const fn current(key: &'static str, default: &'static str, accepts: Accepts) -> Inert {
    Inert { key, default, is_current: true, accepts }
}

const fn removed(key: &'static str, default: &'static str, accepts: Accepts) -> Inert {
    Inert { key, default, is_current: false, accepts }
}

/// All such settings.
pub const INERT: &[Inert] = &[
    // The tuning of Kafka's files.
    current("file.delete.delay.ms", "60000", Accepts::Any),
    current("index.interval.bytes", "4096", Accepts::Any),
    current("preallocate", "false", Accepts::Any),
    current("segment.index.bytes", "10485760", Accepts::Any),
    current("segment.jitter.ms", "0", Accepts::Any),
    // Replication.
    current("follower.replication.throttled.replicas", "", Accepts::WithReplication),
    current("leader.replication.throttled.replicas", "", Accepts::WithReplication),
    current("min.insync.replicas", "1", Accepts::WithReplication),
    current("unclean.leader.election.enable", "false", Accepts::WithReplication),
    // Tiered storage.
    current("local.retention.bytes", "-2", NO_TIERING),
    current("local.retention.ms", "-2", NO_TIERING),
    current("remote.copy.lag.bytes", "-1", NO_TIERING),
    current("remote.copy.lag.ms", "0", NO_TIERING),
    current("remote.log.copy.disable", "false", NO_TIERING),
    current("remote.log.delete.on.disable", "false", NO_TIERING),
    current("remote.storage.enable", "false", NO_TIERING),
    // Share groups.
    current(
        "errors.deadletterqueue.group.enable",
        "false",
        Accepts::Nothing("Tidelog has no share groups"),
    ),
    // Every version of Fetch that is served reads RecordBatch v2, so no client needs a conversion.
    removed("message.downconversion.enable", "true", Accepts::Any),
    removed("message.format.version", "3.0-IV1", Accepts::CurrentFormat),
    removed(
        "message.timestamp.difference.max.ms",
        "9223372036854775807",
        Accepts::Nothing(
            "use message.timestamp.before.max.ms and message.timestamp.after.max.ms, as in Kafka 4",
        ),
    ),
];

const MAX_VALUE_LEN: usize = 1024;

impl Inert {
    pub(super) fn find(key: &str) -> Option<&'static Inert> {
        INERT.iter().find(|setting| setting.key == key)
    }

    /// Checks that `value` has the type of the default, and returns it in Kafka's form.
    pub(super) fn canonical(&self, value: &str) -> Result<String, SettingError> {
        let value = value.trim();
        let expected = if self.default.parse::<bool>().is_ok() {
            match value.to_ascii_lowercase().parse::<bool>() {
                Ok(switch) => return Ok(switch.to_string()),
                Err(_) => "expected true or false",
            }
        } else if self.default.parse::<i64>().is_ok() {
            let least = if self.key == "min.insync.replicas" { 1 } else { -2 };
            match value.parse::<i64>() {
                Ok(number) if number >= least => return Ok(number.to_string()),
                Ok(_) => "it is too small",
                Err(_) => "expected a whole number",
            }
        } else if value.len() > MAX_VALUE_LEN || value.contains(char::is_control) {
            "expected a short line of text"
        } else {
            return Ok(value.to_owned());
        };
        Err(SettingError::invalid(self.key, value, expected))
    }

    /// Checks that a canonical value does not ask for something that Tidelog would not do.
    pub(super) fn check_honoured(
        &self,
        value: &str,
        accept_replication: bool,
    ) -> Result<(), SettingError> {
        let reason = match self.accepts {
            _ if value == self.default => return Ok(()),
            Accepts::Any => return Ok(()),
            Accepts::WithReplication if accept_replication => return Ok(()),
            Accepts::CurrentFormat if writes_record_batch_v2(value) => return Ok(()),
            Accepts::WithReplication => {
                "Tidelog is one node and stores one copy; leave it out, or set \
                 kafka.accept_replication=true to have it accepted"
            }
            Accepts::CurrentFormat => "Tidelog stores only the format of Kafka 0.11 and later",
            Accepts::Nothing(reason) => reason,
        };
        Err(SettingError::invalid(self.key, value, reason))
    }
}

/// Whether `version`, such as `2.8-IV1`, is Kafka 0.11 or later.
fn writes_record_batch_v2(version: &str) -> bool {
    let mut numbers = version.split(['.', '-']).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (0, 11))
}
