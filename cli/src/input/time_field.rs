//! Reads the field that `--time-field` names, in any format.
//!
//! A date such as `01/05/2013` has the day or the month first, and the whole field has one order.
//! It comes from `--date-order`, or from a date such as `01/25/2013` that has only one reading.

use anyhow::{Context, Result, anyhow, ensure};

use super::chunk::{Output, Record};
use super::event_time::{self, EventTimes, Unit};
use super::messages::excerpt;

/// Years of two digits below this are in the 2000s and the rest in the 1900s, as POSIX has it.
const FIRST_YEAR_OF_1900S: u16 = 69;

/// The value of `--date-order`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// 01/25/2013
    #[value(alias = "month-first")]
    Mdy,
    /// 25/01/2013
    #[value(alias = "day-first")]
    Dmy,
    /// 13/01/25
    #[value(alias = "year-first")]
    Ymd,
}

impl DateOrder {
    fn first_part(self) -> &'static str {
        match self {
            DateOrder::Mdy => "month",
            DateOrder::Dmy => "day",
            DateOrder::Ymd => "year",
        }
    }
}

pub struct TimeField<'a> {
    pub name: &'a str,
    unit: Option<Unit>,
    /// The value of `--date-order`.
    given: Option<DateOrder>,
    times: EventTimes<'a>,
    /// The order that a date has shown, and that date's line.
    shown: Option<(DateOrder, u64)>,
    undecided: Option<Undecided>,
}

/// The dates that the survey met before any showed the order, and that have two readings.
struct Undecided {
    first: String,
    first_line: u64,
    month_first: TimeSpan,
    day_first: TimeSpan,
}

/// The earliest and the latest of some times, each with its line.
#[derive(Clone, Copy)]
struct TimeSpan {
    earliest: (i64, u64),
    latest: (i64, u64),
}

impl TimeSpan {
    fn at(millis: i64, line: u64) -> TimeSpan {
        TimeSpan { earliest: (millis, line), latest: (millis, line) }
    }

    fn include(&mut self, millis: i64, line: u64) {
        self.earliest = self.earliest.min((millis, line));
        self.latest = self.latest.max((millis, line));
    }
}

impl<'a> TimeField<'a> {
    pub fn new(name: &'a str, unit: Option<Unit>, given: Option<DateOrder>) -> TimeField<'a> {
        let times = EventTimes::new(name, unit);
        TimeField { name, unit, given, times, shown: None, undecided: None }
    }

    /// Ends the survey. Fails if a date has two readings and no other date tells which is right.
    pub fn end_survey(&mut self, out: &mut Output) -> Result<()> {
        self.times = EventTimes::new(self.name, self.unit);
        let Some(undecided) = self.undecided.take() else { return Ok(()) };
        let span = match self.shown {
            Some((DateOrder::Dmy, _)) => undecided.day_first,
            Some(_) => undecided.month_first,
            None => {
                out.line = undecided.first_line;
                return Err(self.ambiguity(&undecided.first));
            }
        };
        // The records of these dates have been checked in every other respect, their keys included.
        for (millis, line) in [span.earliest, span.latest] {
            out.line = line;
            out.push(Record { key: Some(b""), event_time: Some(millis), ..Record::default() })?;
        }
        Ok(())
    }

    /// The time that `text` gives, in epoch milliseconds. It is `None` only in the survey, for a
    /// date whose order is not known yet.
    pub fn read(&mut self, text: Option<&str>, out: &mut Output) -> Result<Option<i64>> {
        match text.map(str::trim).and_then(LocalDate::parse) {
            Some(date) => self.read_local(&date, out),
            None => self.times.read(text, |warning| out.warn(warning)).map(Some),
        }
    }

    fn read_local(&mut self, date: &LocalDate, out: &Output) -> Result<Option<i64>> {
        let name = self.name;
        let subject = || format!("{} in the field {}", excerpt(date.text), excerpt(name));
        if let Some(order) = self.given {
            return date.millis(order).map(Some).with_context(|| {
                let first = order.first_part();
                format!("{} is not a time with the {first} first; check --date-order", subject())
            });
        }
        ensure!(
            date.has_full_year,
            "{} does not show which part is the year; give --date-order mdy, dmy or ymd",
            subject()
        );
        let (order, millis) = match (date.millis(DateOrder::Mdy), date.millis(DateOrder::Dmy)) {
            (None, None) => return Err(anyhow!("{} is not a time; correct it", subject())),
            (Some(millis), None) => (DateOrder::Mdy, millis),
            (None, Some(millis)) => (DateOrder::Dmy, millis),
            (Some(month_first), Some(day_first)) => {
                return match self.shown {
                    Some((DateOrder::Dmy, _)) => Ok(Some(day_first)),
                    None if month_first != day_first => {
                        self.defer(date.text, month_first, day_first, out).map(|()| None)
                    }
                    _ => Ok(Some(month_first)),
                };
            }
        };
        let (shown, line) = *self.shown.get_or_insert((order, out.line));
        ensure!(
            order == shown,
            "{} has the {} first, but line {line} has the {} first; a field has one --date-order, \
             so correct one of them",
            subject(),
            order.first_part(),
            shown.first_part()
        );
        Ok(Some(millis))
    }

    /// Leaves a date with two readings for the end of the survey. After the survey, it is an error.
    fn defer(&mut self, text: &str, month_first: i64, day_first: i64, out: &Output) -> Result<()> {
        if !out.is_survey() {
            return Err(self.ambiguity(text));
        }
        let undecided = self.undecided.get_or_insert_with(|| Undecided {
            first: text.to_owned(),
            first_line: out.line,
            month_first: TimeSpan::at(month_first, out.line),
            day_first: TimeSpan::at(day_first, out.line),
        });
        undecided.month_first.include(month_first, out.line);
        undecided.day_first.include(day_first, out.line);
        Ok(())
    }

    fn ambiguity(&self, text: &str) -> anyhow::Error {
        anyhow!(
            "{} in the field {} may have the month or the day first, and no other date tells \
             which; give --date-order mdy or --date-order dmy",
            excerpt(text),
            excerpt(self.name)
        )
    }
}

/// A date that does not start with a year of four digits, such as `1/5/2013 9:30 PM`.
struct LocalDate<'a> {
    text: &'a str,
    parts: [u16; 3],
    /// The last part has four digits, and so is the year.
    has_full_year: bool,
    /// What follows the date: nothing, or a time of day with any offset.
    clock: &'a str,
}

impl<'a> LocalDate<'a> {
    fn parse(text: &'a str) -> Option<LocalDate<'a>> {
        let digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (first, rest) = digits(text);
        let separator = rest.chars().next().filter(|&it| first.len() <= 2 && "/.-".contains(it))?;
        let (second, rest) = digits(&rest[1..]);
        let (third, clock) = digits(rest.strip_prefix(separator)?);
        let parts = [first.parse().ok()?, second.parse().ok()?, third.parse().ok()?];
        let date = LocalDate { text, parts, has_full_year: third.len() == 4, clock };
        (second.len() <= 2 && matches!(third.len(), 2 | 4)).then_some(date)
    }

    /// The time in epoch milliseconds, if there is one with the parts in this order.
    fn millis(&self, order: DateOrder) -> Option<i64> {
        let [mut year, month, day] = match (order, self.parts) {
            (DateOrder::Mdy, [month, day, year]) | (DateOrder::Dmy, [day, month, year]) => {
                [year, month, day]
            }
            (DateOrder::Ymd, parts) => parts,
        };
        if !self.has_full_year {
            year += if year < FIRST_YEAR_OF_1900S { 2000 } else { 1900 };
        }
        event_time::date(&format!("{year:04}-{month:02}-{day:02}{}", self.iso_clock()?))
    }

    /// The time of day as ISO 8601 writes it after a date: two digits for the hour, from 0 to 23.
    fn iso_clock(&self) -> Option<String> {
        if self.clock.is_empty() {
            return Some(String::new());
        }
        let clock = self.clock.trim_start_matches([' ', ',', 'T']).to_uppercase();
        let (hour, rest) = clock.split_once(':')?;
        let hour: u8 = hour.parse().ok()?;
        let (hour, rest) = match (rest.strip_suffix("AM"), rest.strip_suffix("PM")) {
            (Some(rest), _) if hour <= 12 => (hour % 12, rest),
            (_, Some(rest)) if hour <= 12 => (hour % 12 + 12, rest),
            _ => (hour, rest),
        };
        Some(format!(" {hour:02}:{}", rest.trim_end()))
    }
}

/// Whether `text` has the shape of a date, in any order.
pub fn is_date(text: &str) -> bool {
    LocalDate::parse(text).is_some() || event_time::date(text).is_some()
}
