use super::*;

#[test]
fn sizes_take_binary_and_decimal_units_in_any_case() {
    for (text, bytes) in [
        ("0", 0),
        ("4096", 4096),
        ("1_000_000", 1_000_000),
        ("64KiB", 65_536),
        (" 64 kib ", 65_536),
        ("64\u{a0}KB", 64_000),
        ("512Mi", 512 << 20),
        ("1.5GiB", 3 << 29),
        ("2TB", 2_000_000_000_000),
    ] {
        assert_eq!(parse_size(text), Ok(bytes), "{text}");
    }
}

#[test]
fn a_wrong_size_is_told_why() {
    for (text, why) in [
        ("", NOT_A_SIZE),
        ("MiB", NOT_A_SIZE),
        ("-5", NOT_A_SIZE),
        ("1,5GB", NOT_A_SIZE),
        ("1.000.000", NOT_A_SIZE),
        ("1 000", NOT_A_SIZE),
        ("10s", NOT_A_SIZE),
        ("64M", AMBIGUOUS_SIZE),
        ("1.5", TOO_FINE),
        ("99999999TiB", TOO_LARGE),
    ] {
        assert_eq!(parse_size(text), Err(why), "{text}");
    }
}

#[test]
fn durations_add_up_their_terms() {
    for (text, millis) in [
        ("0s", 0),
        ("500ms", 500),
        ("1.5s", 1_500),
        ("1h30m", 5_400_000),
        ("1 hour 30 min", 5_400_000),
        ("7D", 604_800_000),
        ("1w", 604_800_000),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
}

#[test]
fn a_wrong_duration_is_told_why() {
    for (text, why) in [
        ("", NOT_A_DURATION),
        ("h", NOT_A_DURATION),
        ("-1h", NOT_A_DURATION),
        ("1,5h", NOT_A_DURATION),
        ("3 months", NOT_A_DURATION),
        ("10", NO_UNIT),
        ("1h30", NO_UNIT),
        ("1M", AMBIGUOUS_DURATION),
        ("0.5ms", TOO_FINE),
        ("99999999999999999d", TOO_LARGE),
    ] {
        assert_eq!(parse_duration(text), Err(why), "{text}");
    }
}

#[test]
fn only_a_millisecond_setting_takes_a_bare_number() {
    assert_eq!(parse_millis("1500"), Ok(Duration::from_millis(1_500)));
    assert_eq!(parse_millis("2s"), Ok(Duration::from_secs(2)));
    assert_eq!(parse_millis("1h30"), Err(NO_UNIT));
}

#[test]
fn what_is_printed_parses_back() {
    assert_eq!(format_size(100 * MIB), "100MiB");
    assert_eq!(format_duration(Duration::from_secs(7 * 86_400)), "7d");
    for amount in [0, 1, 1_000, 1_024, 1_500, 90_000, 3 * GIB, 86_400_000, u64::MAX] {
        assert_eq!(parse_size(&format_size(amount)), Ok(amount));
        let duration = Duration::from_millis(amount);
        assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    }
}
