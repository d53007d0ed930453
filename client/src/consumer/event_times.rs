//! The event times that a consumer yields from a partition.
//!
//! Event times can come in any order, so no range of offsets holds exactly the records of a range of
//! times. The consumer begins at the first record that is not too early, reads on to the partition's
//! end, and leaves out the records whose times lie outside the range.

use crate::{Position, Timestamp};

/// A range of event times that excludes its upper limit. The default has every time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EventTimes {
    from: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl EventTimes {
    /// A position that is not an event time sets no limit.
    pub fn between(from: Option<Position>, until: Option<Position>) -> EventTimes {
        EventTimes { from: from.and_then(event_time), until: until.and_then(event_time) }
    }

    /// The range after a seek to `position`, which replaces the lower limit.
    pub fn starting_at(self, position: Position) -> EventTimes {
        EventTimes { from: event_time(position), ..self }
    }

    pub fn has_end(self) -> bool {
        self.until.is_some()
    }

    #[inline(always)]
    pub fn contains(self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= time) && self.until.is_none_or(|until| time < until)
    }
}

fn event_time(position: Position) -> Option<Timestamp> {
    if let Position::EventTime(time) = position { Some(time) } else { None }
}
