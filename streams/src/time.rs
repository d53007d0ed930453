//! The clocks that a stream can go by. Inside a job, times and spans are plain milliseconds.

use std::fmt;
use std::time::Duration;

/// The watermark before any record.
pub const NO_WATERMARK: i64 = i64::MIN;
/// The watermark of an input that is over, which closes every window.
pub const END_OF_INPUT: i64 = i64::MAX - 1;
/// A deadline that no watermark reaches.
pub const NEVER: i64 = i64::MAX;
/// Ten thousand years. Every span is capped at this, so that a few can be added without overflow.
const MAX_SPAN: i64 = 10_000 * 365 * 86_400_000;

/// Which time an input's records have, and so when its windows close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Time {
    /// See [`Time::event`].
    #[non_exhaustive]
    Event {
        /// How far the watermark stays behind the largest event time.
        lateness: Duration,
    },
    /// When the broker stored the record. It never goes back, so it needs no lateness.
    Append,
    /// When the job read the record. A replay gives another answer.
    Processing,
}

impl Time {
    /// When the event happened. A partition's watermark is its largest event time, less `lateness`.
    pub fn event(lateness: Duration) -> Time {
        Time::Event { lateness }
    }
}

/// This text is stored with a job's state and compared at each start, so its wording must not
/// change.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Time::Event { lateness } => {
                write!(f, "event time, lateness {}", Span(millis(lateness)))
            }
            Time::Append => f.write_str("append time"),
            Time::Processing => f.write_str("processing time"),
        }
    }
}

/// Converts a span to whole milliseconds, capped at ten thousand years.
pub fn millis(span: Duration) -> i64 {
    span.as_millis().min(MAX_SPAN as u128) as i64
}

/// Adds `span` to `time`, capped so that the end of the input still reaches the result.
pub fn after(time: i64, span: i64) -> i64 {
    time.saturating_add(span).min(END_OF_INPUT)
}

/// Shows milliseconds in the largest unit that divides them.
pub struct Span(pub i64);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let divides = |(size, _): &(i64, _)| self.0 != 0 && self.0 % size == 0;
        let (size, unit) = units.into_iter().find(divides).unwrap_or((1, "ms"));
        write!(f, "{}{unit}", self.0 / size)
    }
}
