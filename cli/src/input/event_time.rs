//! Reads event times from a field: dates with the year first, and numbers since the Unix epoch.
//!
//! A number is seconds or milliseconds by its size. One that is more likely something else, such
//! as `20240105` or a spreadsheet's count of days, is refused until `--time-unit` says what it is.

use std::fmt::Arguments;

use anyhow::{Context, Result, bail, ensure};
use tidelog_config::time;

use super::messages::excerpt;

/// The years 2000 to 2049 as spreadsheets count days.
const SPREADSHEET_DAYS: std::ops::Range<i64> = 36_526..54_789;
/// Below this, seconds end in 1973: more likely a counter or a duration than a time.
const FEW_SECONDS: u64 = 100_000_000;
/// The year 2286 in milliseconds. A larger number is in a finer unit, or is a date's digits.
const MAX_MILLIS: u64 = 10_000_000_000_000;

/// The value of `--time-unit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

/// Reads the times of one field, in order.
pub struct EventTimes<'a> {
    field: &'a str,
    unit: Option<Unit>,
    /// Whether a small number has been read as seconds, after which others get no warning.
    counts_from_zero: bool,
}

impl<'a> EventTimes<'a> {
    pub fn new(field: &'a str, unit: Option<Unit>) -> EventTimes<'a> {
        EventTimes { field, unit, counts_from_zero: false }
    }

    /// The time that `text` gives, in epoch milliseconds. An empty field or null is `None`.
    pub fn read(&mut self, text: Option<&str>, warn: impl FnOnce(Arguments)) -> Result<i64> {
        let field = self.field;
        let text = text.map(str::trim).filter(|text| !text.is_empty()).with_context(|| {
            format!("the time field {} is empty; fill it in, or remove the line", excerpt(field))
        })?;
        let millis = match Number::parse(text) {
            Some(number) => self.count(number, warn),
            None => date(text).context(
                "is not a time; write the year first, as in 2013-01-05T10:00:00Z, 2013-01-05 \
                 10:00 or 2013-01-05, or give all the digits of epoch seconds or milliseconds",
            ),
        };
        millis.or_else(|why| bail!("{} in the field {} {why}", excerpt(text), excerpt(field)))
    }

    fn count(&mut self, number: Number, warn: impl FnOnce(Arguments)) -> Result<i64> {
        let unit = self.unit.map_or_else(|| self.guess_unit(&number, warn), Ok)?;
        let thousandths = i128::from(number.whole) * 1000 + i128::from(number.thousandths);
        let millis = thousandths.div_euclid(match unit {
            Unit::S => 1,
            Unit::Ms => 1_000,
            Unit::Us => 1_000_000,
            Unit::Ns => 1_000_000_000,
        });
        (i64::try_from(millis).ok())
            .filter(|&millis| jiff::Timestamp::from_millisecond(millis).is_ok())
            .context("lies past the year 9999; check --time-unit")
    }

    fn guess_unit(&mut self, number: &Number, warn: impl FnOnce(Arguments)) -> Result<Unit> {
        let whole = number.whole;
        ensure!(
            whole.unsigned_abs() < MAX_MILLIS,
            "is too large for epoch milliseconds; give --time-unit us or ns, or write it as a \
             date such as 2013-01-05T10:00:00Z"
        );
        if whole.unsigned_abs() < FEW_SECONDS && !self.counts_from_zero {
            ensure!(
                !SPREADSHEET_DAYS.contains(&whole) && !is_date_in_digits(whole),
                "may be epoch seconds, or a date as a spreadsheet's day number or YYYYMMDD; write \
                 dates as 2013-01-05, or give --time-unit s"
            );
            self.counts_from_zero = true;
            warn(format_args!(
                "the time {whole} is read as seconds since 1970; for another unit, give --time-unit"
            ));
        }
        Ok(if time::parse(number.whole_text) == Some(whole * 1000) { Unit::S } else { Unit::Ms })
    }
}

/// A decimal number, cut after three places. Both parts carry its sign.
struct Number<'a> {
    whole_text: &'a str,
    whole: i64,
    thousandths: i64,
}

impl Number<'_> {
    /// An exponent is refused, because the spreadsheet that wrote it has dropped digits.
    fn parse(text: &str) -> Option<Number<'_>> {
        let (whole_text, fraction) = text.split_once('.').unwrap_or((text, ""));
        let whole = whole_text.parse().ok()?;
        fraction.bytes().all(|byte| byte.is_ascii_digit()).then(|| {
            let digits = fraction.bytes().chain([b'0'; 3]).take(3);
            let size = digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
            let thousandths = if text.starts_with('-') { -size } else { size };
            Number { whole_text, whole, thousandths }
        })
    }
}

fn is_date_in_digits(number: i64) -> bool {
    (1900..2100).contains(&(number / 10_000))
        && (1..=12).contains(&(number / 100 % 100))
        && (1..=31).contains(&(number % 100))
}

/// RFC 3339 and its relatives, and what databases print: `2013/01/05 10:00:00 +0100`, `... UTC`.
pub(super) fn date(text: &str) -> Option<i64> {
    time::parse_date(text).or_else(|| {
        let text = text.strip_suffix(" UTC").unwrap_or(text);
        time::parse_date(&text.replacen('/', "-", 2).replace(" +", "+").replace(" -", "-"))
    })
}
