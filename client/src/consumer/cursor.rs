//! A consumer's position in one partition, and how each reply of the broker moves it. This module
//! does no I/O, and time is passed in.
//!
//! The position moves only when records are handed to the application, never when they are
//! prefetched. It is therefore where reading resumes after a reconnect, and the most that may be
//! committed.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidelog_proto::v1;

use super::event_times::EventTimes;
use super::owned_partition::OwnedPartition;
use super::position::{FetchPosition, TopicRef};
use super::tombstones::TombstoneWatch;
use crate::backoff::Backoff;
use crate::{Bookmark, Error, ErrorKind, Missed, Offset, Position, Record, Reset, Retry};

/// The offset before which reading ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bound {
    pub offset: Offset,
    /// Whether the partition had already reached this offset, so that only a power cut can make it
    /// shorter.
    pub existed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Following,
    /// The partition is unavailable, and will be asked for again.
    Waiting,
    Paused,
    /// The cursor has reached its bound or failed. Only a seek starts it again.
    Stopped,
}

/// Identifies a cursor in requests and replies. The low half is the cursor's index. The high half
/// rises with each request to read, so that replies from before a seek can be dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tag(pub u64);

impl Tag {
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub topic: Arc<TopicRef>,
    pub partition: u32,
    /// `None` while the cursor is at the start of the log, which can move and which the broker
    /// resolves.
    position: Option<FetchPosition>,
    /// Present if the partition is read for a group. It is told of every move.
    pub owned: Option<Arc<OwnedPartition>>,
    pub bound: Option<Bound>,
    pub tombstones: TombstoneWatch,
    pub event_times: EventTimes,
    /// Whether the cursor stops without an error if its topic is deleted.
    pub may_vanish: bool,
    /// Where the partition ended, as of the last reply.
    end: Option<Offset>,
    pub state: State,
    tag: Tag,
    /// Where to go instead of `position`, which has expired.
    reset_to: Option<Position>,
    outage: Backoff,
}

impl Cursor {
    /// A cursor at the start, whose tags come after `tag`.
    pub fn new(tag: Tag, topic: Arc<TopicRef>, partition: u32) -> Cursor {
        Cursor { topic, partition, tag, ..Cursor::default() }
    }

    pub fn tag(&self) -> Tag {
        self.tag
    }

    pub fn position(&self) -> Option<FetchPosition> {
        self.position
    }

    /// Whether a reply with this tag is still wanted.
    pub fn expects(&self, tag: Tag) -> bool {
        self.state == State::Following && self.tag == tag
    }

    /// Returns the request to read from the current position. Replies to earlier requests are
    /// dropped.
    pub fn follow(&mut self) -> v1::Cursor {
        self.state = State::Following;
        self.tag = Tag(self.tag.0.wrapping_add(1 << 32));
        let from = match (self.reset_to, self.position) {
            (None, Some(FetchPosition { offset, epoch })) => {
                v1::Position { epoch, ..Position::Offset(offset).into() }
            }
            (edge, _) => edge.unwrap_or(Position::Start).into(),
        };
        v1::Cursor { from: Some(from), tag: self.tag.0, ..self.name() }
    }

    /// Stops reading, and returns the request that tells the broker.
    pub fn unfollow(&mut self, state: State) -> v1::Cursor {
        self.state = state;
        self.name()
    }

    fn name(&self) -> v1::Cursor {
        let (topic, topic_id) = (self.topic.name.clone(), self.topic.id.clone());
        v1::Cursor { topic, topic_id, partition: self.partition, from: None, tag: 0 }
    }

    /// Moves the position, and returns the request to read from there unless the cursor is paused.
    pub fn seek(&mut self, position: Option<FetchPosition>) -> Option<v1::Cursor> {
        (self.position, self.reset_to, self.outage) = (position, None, Backoff::default());
        self.owned.iter().for_each(|owned| owned.jumped(position));
        (self.state != State::Paused).then(|| self.follow())
    }

    /// Moves to the start of `reply`. Returns the offsets to yield from it, and any that a reset
    /// skipped.
    pub fn begin(&mut self, reply: &v1::FetchResponse) -> (Range<Offset>, Option<Missed>) {
        if let Some(bound) = self.bound.as_mut().filter(|bound| bound.existed) {
            bound.offset = bound.offset.min(Offset(reply.end_offset));
        }
        let within = |offset: Offset| self.bound.map_or(offset, |bound| offset.min(bound.offset));
        let from = Offset(reply.from_offset);
        let expired = self.reset_to.take().and(self.position);
        let missed = expired.map(|position| Missed {
            topic: self.topic.name.clone(),
            partition: self.partition,
            from: position.offset,
            offsets: within(from).since(position.offset),
            only_tombstones: false,
        });
        let wanted = from..within(Offset(reply.next_offset)).max(from);
        self.move_to(Some(FetchPosition { offset: from, epoch: reply.epoch }));
        (self.end, self.outage) = (Some(Offset(reply.end_offset)), Backoff::default());
        (wanted, missed.filter(|missed| missed.offsets > 0))
    }

    /// Returns the offsets among which compaction may have purged an unread tombstone. Call this
    /// before [`Cursor::begin`].
    pub fn missed_tombstones(&mut self, reply: &v1::FetchResponse) -> Option<Missed> {
        if self.reset_to.is_some() {
            // The reset is reported with the offsets that it skips, and the reader counts as new
            // after it.
            self.tombstones = TombstoneWatch::Fresh;
        }
        let from = Offset(reply.from_offset);
        let end = self.tombstones.check(from, reply.compaction.unwrap_or_default())?;
        let (topic, partition) = (self.topic.name.clone(), self.partition);
        Some(Missed { topic, partition, from, offsets: end.since(from), only_tombstones: true })
    }

    /// Moves past a record of the reply that was begun.
    #[inline]
    pub fn yielded(&mut self, record: &Record) {
        if let Some(position) = &mut self.position {
            position.offset = record.offset() + 1;
        }
        if let Some((owned, record_id)) = record.record_id() {
            owned.yielded(record_id);
        }
    }

    /// Moves without a record.
    pub fn move_to(&mut self, position: Option<FetchPosition>) {
        self.position = position;
        self.owned.iter().for_each(|owned| owned.moved(position));
    }

    pub fn is_at_bound(&self) -> bool {
        self.position.zip(self.bound).is_some_and(|(at, bound)| at.offset >= bound.offset)
    }

    /// How many offsets could be read without waiting, or `None` before the first reply.
    pub fn unread(&self) -> Option<u64> {
        match self.state {
            State::Following | State::Paused if !self.is_at_bound() => {
                Some(self.end?.since(self.position?.offset))
            }
            _ => Some(0),
        }
    }

    /// Handles the error with which the broker stopped sending this partition. Returns the request
    /// to make at once, if any, or else the error for the application.
    pub fn refused(
        &mut self,
        error: Error,
        reset: Reset,
        max_wait: Duration,
        now: Instant,
    ) -> Result<Option<v1::Cursor>, Error> {
        match error.kind() {
            ErrorKind::OffsetOutOfRange { requested, start, .. } if requested < start => {
                self.reset_to = match reset {
                    Reset::Fail => None,
                    Reset::ToStart => Some(Position::Start),
                    Reset::ToEnd => Some(Position::End),
                };
                if self.reset_to.is_some() {
                    return Ok(Some(self.follow()));
                }
            }
            // The position does not exist, and a commit that included it would be refused as a
            // whole.
            ErrorKind::OffsetOutOfRange { .. } | ErrorKind::TopicNotFound => self.move_to(None),
            _ if error.retry() == Retry::Safe => {
                self.state = State::Waiting;
                return if self.outage.is_overdue(max_wait, now) { Err(error) } else { Ok(None) };
            }
            _ => {}
        }
        self.state = State::Stopped;
        if self.may_vanish && error.kind() == ErrorKind::TopicNotFound {
            Ok(None)
        } else {
            Err(error)
        }
    }

    pub fn bookmark_at(&self, position: FetchPosition) -> Bookmark {
        self.topic.bookmark(self.partition, position, self.owned.as_ref().map_or(0, |it| it.lease))
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        Some(self.bookmark_at(self.position?))
    }
}
