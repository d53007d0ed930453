//! The shapes of windows, and their results.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::{Span, millis};

/// The most sliding windows that one record may fall into.
const MAX_OVERLAP: i64 = 10_000;

/// How a key's records are cut into windows. Spans count in whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Window {
    pub(super) shape: Shape,
    pub(super) early_every: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Sliding { size: i64, every: i64 },
    Session { gap: i64 },
    Count { records: u64 },
}

impl Window {
    /// Windows of `[start, end)` that follow one another, aligned to the epoch.
    pub fn tumbling(size: Duration) -> Window {
        Window::sliding(size, size)
    }

    /// Windows of `[start, end)` that begin at each multiple of `every`, and so overlap. A record
    /// counts in each of its windows that is still open, and is late if none is.
    pub fn sliding(size: Duration, every: Duration) -> Window {
        Window::of(Shape::Sliding { size: millis(size), every: millis(every) })
    }

    /// A pause that is longer than `gap` starts a new window.
    pub fn session(gap: Duration) -> Window {
        Window::of(Shape::Session { gap: millis(gap) })
    }

    /// A window for every so many records of a key. No record is late for it.
    pub fn count(records: u64) -> Window {
        Window::of(Shape::Count { records })
    }

    /// Sends the open windows that have changed to [`early`](super::Windows::early) this often, by the
    /// job's own clock.
    pub fn early_every(self, interval: Duration) -> Window {
        Window { early_every: Some(interval), ..self }
    }

    fn of(shape: Shape) -> Window {
        Window { shape, early_every: None }
    }
}

impl Shape {
    pub fn mistake(self) -> Option<String> {
        Some(match self {
            Shape::Sliding { size: 0, .. }
            | Shape::Sliding { every: 0, .. }
            | Shape::Session { gap: 0 } => "a window's spans must be a millisecond or more".into(),
            Shape::Count { records: 0 } => "a window must hold a record or more".into(),
            Shape::Sliding { size, every } if every > size => {
                format!(
                    "{self} would leave records out; begin them no further apart than their size"
                )
            }
            Shape::Sliding { size, every } if (size - 1) / every >= MAX_OVERLAP => {
                format!("{self} would put a record into more than {MAX_OVERLAP} of them")
            }
            _ => return None,
        })
    }
}

/// This text is stored with a job's state and compared at each start, so its wording must not
/// change.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Shape::Sliding { size, every } if size == every => {
                write!(f, "tumbling windows of {}", Span(size))
            }
            Shape::Sliding { size, every } => {
                write!(f, "sliding windows of {} every {}", Span(size), Span(every))
            }
            Shape::Session { gap } => write!(f, "sessions with a gap of {}", Span(gap)),
            Shape::Count { records } => write!(f, "windows of {records} records"),
        }
    }
}

/// The aggregate of one key's window. Times are epoch milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// Its first millisecond. In a session or a count window, the earliest time of its records.
    pub start: i64,
    /// The millisecond after its last. In a session or a count window, the latest time of its records.
    pub end: i64,
    /// The key.
    pub key: K,
    /// The aggregate.
    pub value: V,
}

impl<K, V> Windowed<K, V> {
    /// Makes a window's result, as a step would.
    pub fn new(start: i64, end: i64, key: K, value: V) -> Windowed<K, V> {
        Windowed { start, end, key, value }
    }

    /// The same window with another value.
    pub fn map<U>(self, change: impl FnOnce(V) -> U) -> Windowed<K, U> {
        Windowed::new(self.start, self.end, self.key, change(self.value))
    }
}

/// How near in time two records must be for a join to pair them. Both bounds are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within {
    pub(super) before: i64,
    pub(super) after: i64,
}

impl Within {
    /// At most this far apart, whichever comes first.
    pub fn of(span: Duration) -> Within {
        Within::before_and_after(span, span)
    }

    /// The right record lies at most so far `before` the left one, or so far `after` it.
    pub fn before_and_after(before: Duration, after: Duration) -> Within {
        Within { before: millis(before), after: millis(after) }
    }
}
