//! The syntax of positions in a partition, which the command line and HTTP share.
//!
//! ```text
//! start  end                    the oldest retained record; the next one to arrive
//! 47  -3  +1                    an offset; before the end; past the bookmark
//! @2013-01-05T10:00:00Z  @-1h   the first record at that time or later
//! 10:20  @-1h:end  :20          a range, without its upper bound
//! ```

use std::str::FromStr;
use std::time::SystemTime;

use tidelog_protocol::{Offset, Position, Timestamp};

use crate::{time, units};

/// A position as it was written. A time does not say yet whether it is event time or append time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Fixed(Position),
    Time(Timestamp),
}

impl Place {
    /// The position, where `clock` says whether a time means event time or append time.
    pub fn on(self, clock: fn(Timestamp) -> Position) -> Position {
        match self {
            Place::Fixed(position) => position,
            Place::Time(time) => clock(time),
        }
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Place, String> {
        if let Some(time) = text.strip_prefix('@') {
            return parse_time(time).map(Place::Time);
        }
        let after = |sign| text.strip_prefix(sign).and_then(digits);
        let position = match text.to_ascii_lowercase().as_str() {
            "start" | "beginning" | "earliest" => Position::Start,
            "end" | "latest" => Position::End,
            _ if let Some(offset) = digits(text) => Position::Offset(Offset(offset)),
            _ if let Some(count) = after('-') => Position::BeforeEnd(count),
            _ if after('+').is_some() => {
                return Err(format!("{text} counts from a bookmark, which only `group seek` does"));
            }
            _ if parse_time(text).is_ok() => {
                return Err(format!("a time begins with @; did you mean @{text}?"));
            }
            _ => {
                return Err("a position is start, end, an offset such as 47, a count before the \
                            end such as -3, or a time such as @2013-01-05 or @-1h"
                    .to_owned());
            }
        };
        Ok(Place::Fixed(position))
    }
}

/// A number without the sign that `parse` would allow.
fn digits(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    if let Some(ago) = text.strip_prefix('-') {
        let ago = units::parse_duration(ago).map_err(|error| error.to_string())?;
        return Ok(Timestamp::from(SystemTime::now()).minus(ago));
    }
    let millis = match digits(text).and_then(|number| i64::try_from(number).ok()) {
        // This is what `date +%s` prints. As milliseconds, it would be a day early in 1970.
        Some(seconds) if text.len() == 10 => Some(seconds * 1000),
        // A date without its dashes would be in 1970 too, and microseconds would be far ahead.
        Some(_) if text.len() > 13 || (text.len() == 8 && time::parse_date(text).is_some()) => None,
        Some(millis) => Some(millis),
        None => time::parse_date(text),
    };
    millis.map(Timestamp).ok_or_else(|| {
        "a time is @2013-01-05T10:00:00Z, @2013-01-05, @-1h for an hour ago, or epoch \
         milliseconds such as @1357380000000"
            .to_owned()
    })
}

/// Where to start reading, and perhaps where to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub from: Place,
    pub until: Option<Place>,
}

impl Range {
    fn between(from: &str, until: &str) -> Result<Range, String> {
        let from = if from.is_empty() { Place::Fixed(Position::Start) } else { from.parse()? };
        let until = if until.is_empty() { None } else { Some(until.parse()?) };
        Ok(Range { from, until })
    }

    fn is_backwards(&self) -> bool {
        use {Place::*, Position::*};
        match (self.from, self.until) {
            (Fixed(Offset(from)), Some(Fixed(Offset(until)))) => until < from,
            (Fixed(BeforeEnd(from)), Some(Fixed(BeforeEnd(until)))) => until > from,
            (Time(from), Some(Time(until))) => until < from,
            _ => false,
        }
    }
}

impl FromStr for Range {
    type Err = String;

    /// A time has colons of its own, so the longest lower bound that makes sense is the one meant.
    fn from_str(text: &str) -> Result<Range, String> {
        let mut outcome = text.parse().map(|from| Range { from, until: None });
        for (colon, _) in text.rmatch_indices(':') {
            let (from, until) = (&text[..colon], &text[colon + 1..]);
            // Otherwise a mistyped time, such as 10:75, would pass for a range up to offset 75.
            let splits_a_time = from.starts_with('@') && ends_in_time_field(from, until);
            if outcome.is_err() && !splits_a_time {
                outcome = Range::between(from, until);
            }
        }
        match outcome? {
            range if range.is_backwards() => Err("the range ends before it begins".to_owned()),
            range => Ok(range),
        }
    }
}

/// Whether the colon between these could separate hours, minutes and seconds.
fn ends_in_time_field(before: &str, after: &str) -> bool {
    let time_of_day = before.split_once(['T', 't', ' ']).map(|(_, time)| time);
    let unfinished = |time: &str| time.len() <= "10:00".len() && !time.ends_with(['Z', 'z']);
    time_of_day.is_some_and(unfinished) && after.starts_with(|c: char| c.is_ascii_digit())
}

/// Where `group seek` puts a bookmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    At(Place),
    Forward(i64),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Destination, String> {
        match text.strip_prefix('+').and_then(digits) {
            Some(count) => Ok(Destination::Forward(count.try_into().unwrap_or(i64::MAX))),
            None => text.parse().map(Destination::At),
        }
    }
}

#[cfg(test)]
mod tests;
