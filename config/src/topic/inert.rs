//! Kafka's topic settings that change nothing here. They are accepted and kept, so that tools which
//! set them work, and find them again.

/// Each with Kafka's default.
pub const INERT: &[(&str, &str)] = &[
    ("compression.gzip.level", "-1"),
    ("compression.lz4.level", "9"),
    ("compression.type", "producer"),
    ("compression.zstd.level", "3"),
    ("errors.deadletterqueue.group.enable", "false"),
    ("file.delete.delay.ms", "60000"),
    ("flush.messages", "9223372036854775807"),
    ("flush.ms", "9223372036854775807"),
    ("follower.replication.throttled.replicas", ""),
    ("index.interval.bytes", "4096"),
    ("leader.replication.throttled.replicas", ""),
    ("local.retention.bytes", "-2"),
    ("local.retention.ms", "-2"),
    ("max.decompressed.message.bytes", "2147483639"),
    ("message.downconversion.enable", "true"),
    ("message.format.version", "3.0-IV1"),
    ("message.timestamp.after.max.ms", "9223372036854775807"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
    ("message.timestamp.difference.max.ms", "9223372036854775807"),
    ("min.insync.replicas", "1"),
    ("preallocate", "false"),
    ("remote.copy.lag.bytes", "-1"),
    ("remote.copy.lag.ms", "0"),
    ("remote.log.copy.disable", "false"),
    ("remote.log.delete.on.disable", "false"),
    ("remote.storage.enable", "false"),
    ("segment.index.bytes", "10485760"),
    ("segment.jitter.ms", "0"),
    ("unclean.leader.election.enable", "false"),
];

const MAX_VALUE_LEN: usize = 1024;

/// Checks that `value` is of the same kind as the default, if `key` is one of these settings.
pub(super) fn check(key: &str, value: &str) -> Option<Result<(), &'static str>> {
    let (_, default) = INERT.iter().find(|(name, _)| *name == key)?;
    let is_switch = |text: &str| ["true", "false"].iter().any(|it| text.eq_ignore_ascii_case(it));
    let is_number = |text: &str| text.parse::<i64>().is_ok();
    Some(if is_switch(default) && !is_switch(value) {
        Err("expected true or false")
    } else if is_number(default) && !is_number(value) {
        Err("expected a whole number")
    } else if value.len() > MAX_VALUE_LEN || value.contains(char::is_control) {
        Err("expected a short line of text")
    } else {
        Ok(())
    })
}
