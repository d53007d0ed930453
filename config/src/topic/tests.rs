use super::*;

fn resolve(pairs: &[(&str, &str)]) -> TopicSettings {
    TopicSettings::resolve(pairs.iter().copied()).unwrap()
}

#[test]
fn canonical_values_are_in_kafkas_form() {
    for (key, value, canonical) in [
        ("retention.ms", "1h", "3600000"),
        ("retention.ms", "1500", "1500"),
        ("retention.ms", "None", "-1"),
        ("retention.bytes", "1 GiB", "1073741824"),
        ("cleanup.policy", "Delete, compact", "delete,compact"),
        ("cleanup.policy", "none", ""),
        ("compression.type", "ZSTD", "zstd"),
        ("preallocate", "TRUE", "true"),
        ("durability", " ASYNC ", "async"),
        ("retention.paused", "on", "true"),
        ("min.cleanable.dirty.ratio", ".10", "0.1"),
    ] {
        assert_eq!(TopicSettings::canonical(key, value).as_deref(), Ok(canonical), "{key}");
    }
}

#[test]
fn a_wrong_setting_is_told_what_would_be_right() {
    for (key, value, advice) in [
        ("retension.ms", "1h", "did you mean \"retention.ms\"?"),
        ("ttl", "1h", "a topic's settings are cleanup.policy, durability, retention.ms"),
        ("retention.ms", "0", "from 1ms to 36500d; \"none\" is no limit"),
        ("retention.ms", "-2", "expected a duration"),
        ("segment.bytes", "3GiB", "from 1KiB to 2GiB"),
        ("segment.ms", "none", "expected a duration"),
        ("cleanup.policy", "delete,", "expected delete, compact, compact,delete or none"),
        ("compression.type", "zip", "expected one of producer, uncompressed, gzip"),
        ("compression.zstd.level", "23", "from -131072 to 22"),
        ("flush.messages", "0", "a whole number from 1"),
        ("min.insync.replicas", "two", "a whole number"),
        ("min.insync.replicas", "0", "too small"),
        ("preallocate", "1", "true or false"),
        ("message.format.version", "a\nb", "a short line"),
        ("durability", "fast", "expected one of sync, async"),
        ("min.cleanable.dirty.ratio", "NaN", "expected a number from 0 to 1"),
    ] {
        let error = TopicSettings::canonical(key, value).unwrap_err().to_string();
        assert!(error.contains(key) && error.contains(advice), "{error}");
    }
}

#[test]
fn a_value_in_kafkas_form_is_kept_as_it_was_given() {
    for (key, value) in [
        ("retention.ms", "9223372036854775807"),
        ("retention.ms", TopicSettings::ZERO),
        ("delete.retention.ms", "9000000000000000"),
        ("max.compaction.lag.ms", "9223372036854775807"),
        ("min.cleanable.dirty.ratio", "1.0"),
        ("cleanup.policy", "delete,compact"),
    ] {
        assert_eq!(TopicSettings::canonical(key, value).as_deref(), Ok(value), "{key}");
    }
    assert_eq!(resolve(&[("retention.ms", TopicSettings::ZERO)]).ttl, Some(MILLISECOND));
    assert_eq!(resolve(&[("delete.retention.ms", "9000000000000000")]).tombstone_grace, CENTURY);
}

#[test]
fn kafkas_default_is_accepted_for_every_setting_that_tidelog_lacks() {
    for Inert { key, default, .. } in INERT {
        assert_eq!(TopicSettings::canonical(key, default).as_deref(), Ok(*default));
        assert_eq!(TopicSettings::check_honoured(key, default, &Settings::default()), Ok(()));
        assert!(!TopicSettings::default().to_map().contains_key(*key), "{key} is a real setting");
    }
}

#[test]
fn a_value_that_would_not_be_honoured_is_refused_by_name() {
    let mut lenient = Settings::default();
    lenient.kafka.accept_replication = true;
    for (key, value, advice, is_about_replicas) in [
        ("min.insync.replicas", "2", "kafka.accept_replication", true),
        ("unclean.leader.election.enable", "true", "kafka.accept_replication", true),
        ("leader.replication.throttled.replicas", "*", "kafka.accept_replication", true),
        ("remote.storage.enable", "true", "no tiered storage", false),
        ("local.retention.ms", "1000", "no tiered storage", false),
        ("errors.deadletterqueue.group.enable", "true", "no share groups", false),
        ("message.format.version", "0.10.2-IV0", "0.11 and later", false),
        ("message.timestamp.difference.max.ms", "5", "message.timestamp.after.max.ms", false),
        ("max.message.bytes", "20971520", "limits.batch_bytes (16MiB)", false),
        ("max.decompressed.message.bytes", "1073741824", "limits.decompressed_bytes", false),
    ] {
        let error = TopicSettings::check_honoured(key, value, &Settings::default()).unwrap_err();
        assert!(error.to_string().contains(key) && error.to_string().contains(advice), "{error}");
        let outcome = TopicSettings::check_honoured(key, value, &lenient);
        assert_eq!(outcome.is_ok(), is_about_replicas, "{key}");
    }
    for (key, value) in [("segment.index.bytes", "52428800"), ("message.format.version", "2.8")] {
        assert_eq!(TopicSettings::check_honoured(key, value, &Settings::default()), Ok(()));
    }
}

#[test]
fn a_flush_limit_that_an_async_topic_could_exceed_makes_it_sync() {
    let syncs = |key, value| resolve(&[("durability", "async"), (key, value)]).sync;
    assert!(syncs("flush.messages", "1") && syncs("flush.messages", "10000"));
    assert!(syncs("flush.ms", "0") && syncs("flush.ms", "999"));
    assert!(!syncs("flush.ms", "1000") && !syncs("flush.messages", "9223372036854775807"));
}

#[test]
fn later_pairs_win() {
    assert_eq!(resolve(&[]), TopicSettings::default());
    assert_eq!(resolve(&[("retention.ms", "1h"), ("retention.ms", "1d")]).ttl, Some(DAY));
}

#[test]
fn ttl_and_size_cap_are_in_force_only_with_the_delete_policy() {
    let with = |policy| {
        let limits = [("retention.ms", "1d"), ("retention.bytes", "1MiB")];
        let settings = resolve(&[limits[0], limits[1], ("cleanup.policy", policy)]);
        (settings.ttl, settings.max_bytes)
    };
    assert_eq!(with("compact"), (None, None));
    assert_eq!(with("compact,delete"), (Some(DAY), Some(MIB)));
}

#[test]
fn a_compacted_topic_seals_segments_hourly_unless_told_otherwise() {
    assert_eq!(resolve(&[("cleanup.policy", "compact")]).segment_age, COMPACTED_SEGMENT_AGE);
    let told = resolve(&[("segment.ms", "7d"), ("cleanup.policy", "compact")]);
    assert_eq!(told.segment_age, 7 * DAY);
}

#[test]
fn the_least_compaction_lag_cannot_exceed_the_greatest() {
    let pairs = [("min.compaction.lag.ms", "2h"), ("max.compaction.lag.ms", "1h")];
    let error = TopicSettings::resolve(pairs).unwrap_err().to_string();
    assert!(error.starts_with("min.compaction.lag.ms (2h) is more than max."), "{error}");
}

#[test]
fn the_map_of_settings_resolves_to_the_same_settings() {
    for settings in [resolve(&[]), resolve(&[("cleanup.policy", "compact")])] {
        let map = settings.to_map();
        let pairs = map.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        assert_eq!(TopicSettings::resolve(pairs), Ok(settings));
    }
}
