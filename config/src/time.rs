//! Times as people write them. Every result is milliseconds since the Unix epoch, and a time
//! without an offset is UTC, so that it means the same on every machine.

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

/// Counted in seconds, this is in the year 5138. Counted in milliseconds, it is in 1973.
const FIRST_EPOCH_MILLIS: u64 = 100_000_000_000;

/// Reads a date as [`parse_date`] does, or a whole number of epoch seconds or milliseconds.
pub fn parse(text: &str) -> Option<i64> {
    match text.parse::<i64>() {
        Ok(seconds) if seconds.unsigned_abs() < FIRST_EPOCH_MILLIS => Some(seconds * 1000),
        Ok(millis) => Some(millis),
        Err(_) => parse_date(text),
    }
}

/// Reads RFC 3339, where a space may stand for the `T`, and the offset, the seconds or the whole
/// time of day may be left out.
pub fn parse_date(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        // A zone's name means nothing without a time zone database.
        None if pieces.time_zone_annotation().is_some() => return None,
        None => Offset::UTC,
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(offset.to_timestamp(local).ok()?.as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_gives_the_same_instant() {
        for text in [
            "2013-01-05T10:00:00Z",
            "2013-01-05t10:00:00.000z",
            "2013-01-05T05:00:00-05:00",
            "2013-01-05 10:00:00",
            "2013-01-05 10:00",
            "1357380000",
            "1357380000000",
        ] {
            assert_eq!(parse(text), Some(1_357_380_000_000), "{text}");
        }
    }

    #[test]
    fn a_date_is_its_midnight_in_utc() {
        assert_eq!(parse("2013-01-05"), Some(1_357_344_000_000));
    }

    #[test]
    fn what_is_impossible_or_ambiguous_is_refused() {
        for text in ["", "soon", "2013-02-30", "01/05/2013", "2013-01-05T10:00[Europe/Paris]"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
