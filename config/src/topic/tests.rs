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
        ("max.compaction.lag.ms", "9223372036854775807", "-1"),
        ("cleanup.policy", "Delete, compact", "compact,delete"),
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
        ("cleanup.policy", "", "expected delete, compact or compact,delete"),
        ("durability", "fast", "expected one of sync, async"),
        ("min.cleanable.dirty.ratio", "NaN", "expected a number from 0 to 1"),
    ] {
        let error = TopicSettings::canonical(key, value).unwrap_err().to_string();
        assert!(error.contains(key) && error.contains(advice), "{error}");
    }
}

#[test]
fn an_inert_setting_is_checked_and_kept_but_changes_nothing() {
    for (key, default) in INERT {
        assert_eq!(TopicSettings::canonical(key, default).as_deref(), Ok(*default));
        assert!(!TopicSettings::default().to_map().contains_key(*key), "{key} is a real setting");
    }
    assert_eq!(resolve(&[("min.insync.replicas", "2")]), TopicSettings::default());
    for (key, value, advice) in [
        ("min.insync.replicas", "two", "a whole number"),
        ("preallocate", "1", "true or false"),
        ("compression.type", "a\nb", "a short line"),
    ] {
        let error = TopicSettings::canonical(key, value).unwrap_err().to_string();
        assert!(error.contains(key) && error.contains(advice), "{error}");
    }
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
