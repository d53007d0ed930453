//! Quantities and names, worded for a person. `--json` has the exact figures.

use std::time::Duration;

/// Such as `512B` or `1.5MiB`.
pub fn bytes(count: u64) -> String {
    if count < 1024 {
        return format!("{count}B");
    }
    let power = count.ilog(1024);
    let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
    let number = format!("{:.1}", count as f64 / 1024_f64.powi(power as i32));
    format!("{}{unit}", number.trim_end_matches(".0"))
}

/// The two largest units, such as `1h30m`, or milliseconds below a second.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    match (seconds, duration.subsec_millis()) {
        (0, 0) => "0s".to_owned(),
        (0, millis) => format!("{millis}ms"),
        _ => (parts.iter().skip_while(|part| part.0 == 0).take(2))
            .filter(|part| part.0 > 0)
            .map(|(count, unit)| format!("{count}{unit}"))
            .collect(),
    }
}

/// Epoch milliseconds in RFC 3339, to the second.
pub fn time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| millis.to_string(), |it| format!("{it:.0}"))
}

/// Epoch milliseconds in RFC 3339, to the millisecond, for a time that may be typed back in.
pub fn exact_time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| millis.to_string(), |it| format!("{it:.3}"))
}

pub fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "yes" } else { "no" }
}

/// Such as `1 record` or `12 records`.
pub fn count(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Such as `topic "a"` or `topics "a", "b"`.
pub fn names(noun: &str, names: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("{:?}", name.as_ref())).collect();
    format!("{noun}{} {}", if names.len() == 1 { "" } else { "s" }, quoted.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_takes_the_largest_unit_that_fits() {
        let sizes = [0, 1023, 1024, 1536, 256 << 20, u64::MAX].map(bytes);
        assert_eq!(sizes, ["0B", "1023B", "1KiB", "1.5KiB", "256MiB", "16EiB"]);
    }

    #[test]
    fn a_duration_keeps_its_two_largest_units() {
        let durations = [0, 250, 1999, 5_430_000, 604_800_000, 86_460_000];
        let durations = durations.map(Duration::from_millis).map(duration);
        assert_eq!(durations, ["0s", "250ms", "1s", "1h30m", "7d", "1d"]);
    }
}
