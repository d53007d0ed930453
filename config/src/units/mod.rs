//! Sizes and durations as people write them.
//!
//! What is printed parses back to exactly the same value. Nothing is guessed: `64M` could be
//! decimal or binary, and `1M` a minute or a month, so both are refused.

use std::time::Duration;

#[cfg(test)]
mod tests;

/// 1,024 bytes.
pub const KIB: u64 = 1 << 10;
/// 1,024 KiB.
pub const MIB: u64 = 1 << 20;
/// 1,024 MiB.
pub const GIB: u64 = 1 << 30;

/// A unit's factor in bytes or milliseconds, and its spellings. The first is the one printed.
type Unit = (u64, &'static [&'static str]);

const SIZE_UNITS: &[Unit] = &[
    (1 << 40, &["TiB", "Ti"]),
    (1_000_000_000_000, &["TB"]),
    (GIB, &["GiB", "Gi"]),
    (1_000_000_000, &["GB"]),
    (MIB, &["MiB", "Mi"]),
    (1_000_000, &["MB"]),
    (KIB, &["KiB", "Ki"]),
    (1_000, &["kB"]),
    (1, &["B", "byte", "bytes", ""]),
];

const TIME_UNITS: &[Unit] = &[
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["m", "min", "mins", "minute", "minutes"]),
    (1_000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "millisecond", "milliseconds"]),
    // Last, so that it is read but never printed.
    (604_800_000, &["w", "week", "weeks"]),
];

/// Why some text is not a size or a duration. The message does not repeat the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnitError(&'static str);

const NOT_A_SIZE: UnitError = UnitError("expected a size, such as 4096, 64KiB, 16MiB or 1GB");
const AMBIGUOUS_SIZE: UnitError =
    UnitError("the unit is ambiguous; write KiB, MiB or GiB (1,024s), or kB, MB or GB (1,000s)");
const NOT_A_DURATION: UnitError =
    UnitError("expected a duration, such as 500ms, 10s, 5m, 1h30m or 7d");
const NO_UNIT: UnitError = UnitError("a duration needs a unit: ms, s, m, h or d");
const AMBIGUOUS_DURATION: UnitError =
    UnitError("M could mean minutes or months; write m for minutes, or give days, such as 30d");
const TOO_LARGE: UnitError = UnitError("the number is too large");
const TOO_FINE: UnitError = UnitError("it must come to a whole number of bytes or milliseconds");

/// Reads a number of bytes, such as `4096`, `64 KiB` or `1.5GB`.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let (number, unit, "") = split_term(text.trim()) else { return Err(NOT_A_SIZE) };
    match find_factor(SIZE_UNITS, unit) {
        Some(bytes) => scale(number, bytes, NOT_A_SIZE),
        None if find_factor(SIZE_UNITS, &format!("{unit}B")).is_some() => Err(AMBIGUOUS_SIZE),
        None => Err(NOT_A_SIZE),
    }
}

/// Reads a duration, such as `500ms`, `1h30m` or `7 days`. It must have a unit.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let mut rest = text.trim();
    let mut total = 0_u64;
    loop {
        let (number, unit, after) = split_term(rest);
        let millis = match unit {
            _ if number.is_empty() => return Err(NOT_A_DURATION),
            "" if after.is_empty() => return Err(NO_UNIT),
            "M" => return Err(AMBIGUOUS_DURATION),
            _ => find_factor(TIME_UNITS, unit).ok_or(NOT_A_DURATION)?,
        };
        total = total.checked_add(scale(number, millis, NOT_A_DURATION)?).ok_or(TOO_LARGE)?;
        if after.is_empty() {
            return Ok(Duration::from_millis(total));
        }
        rest = after;
    }
}

/// Reads the value of a `.ms` setting: a duration, or a bare number of milliseconds.
pub fn parse_millis(text: &str) -> Result<Duration, UnitError> {
    match split_term(text.trim()) {
        (number, "", "") => scale(number, 1, NOT_A_DURATION).map(Duration::from_millis),
        _ => parse_duration(text),
    }
}

/// A size in the largest unit that divides it: `16MiB`, `1GB` or `1500B`.
pub fn format_size(bytes: u64) -> String {
    if bytes == 0 { "0B".to_owned() } else { in_largest_unit(bytes.into(), SIZE_UNITS) }
}

/// A duration's whole milliseconds in the largest unit that divides them: `7d` or `90m`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_millis() {
        0 => "0s".to_owned(),
        millis => in_largest_unit(millis, TIME_UNITS),
    }
}

fn in_largest_unit(amount: u128, units: &[Unit]) -> String {
    let (factor, names) = units
        .iter()
        .find(|(factor, _)| amount.is_multiple_of(u128::from(*factor)))
        .expect("one of the units has the factor 1");
    format!("{}{}", amount / u128::from(*factor), names[0])
}

fn find_factor(units: &[Unit], name: &str) -> Option<u64> {
    let spelt = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    units.iter().find(|(_, names)| spelt(names)).map(|&(factor, _)| factor)
}

/// Splits off a leading number and its unit. Either may be empty.
fn split_term(text: &str) -> (&str, &str, &str) {
    fn take(text: &str, wanted: fn(char) -> bool) -> (&str, &str) {
        let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
        (taken, rest.trim_start())
    }
    let (number, rest) = take(text, |c| c.is_ascii_digit() || c == '.' || c == '_');
    let (unit, rest) = take(rest, char::is_alphabetic);
    (number, unit, rest)
}

/// A decimal `number` times `factor`, in whole numbers so that nothing is rounded.
fn scale(number: &str, factor: u64, malformed: UnitError) -> Result<u64, UnitError> {
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || fraction.contains('.') {
        return Err(malformed);
    }
    let digits: u128 = digits.parse().map_err(|_| TOO_LARGE)?;
    let product = digits.checked_mul(factor.into()).ok_or(TOO_LARGE)?;
    let places = u32::try_from(fraction.len()).map_err(|_| TOO_FINE)?;
    let divisor = 10_u128.checked_pow(places).ok_or(TOO_FINE)?;
    if !product.is_multiple_of(divisor) {
        return Err(TOO_FINE);
    }
    u64::try_from(product / divisor).map_err(|_| TOO_LARGE)
}
