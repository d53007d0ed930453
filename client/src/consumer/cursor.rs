//! A consumer's place in one partition, and what each reply does to it. No I/O happens here, and
//! time is passed in.
//!
//! The place moves only as records are handed to the application, never as they are prefetched.
//! So it is where to resume, and the most that may be committed.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidelog_proto::v1;

use super::claim::Claim;
use super::event_times::EventTimes;
use super::tombstones::TombstoneWatch;
use crate::backoff::Backoff;
use crate::{Bookmark, Error, ErrorKind, Missed, Offset, Position, Record, Reset, Retry, Topic};

/// Names a topic, and not one that was made again under its name.
#[derive(Debug)]
pub(super) struct TopicRef {
    pub name: String,
    pub id: String,
}

impl TopicRef {
    pub fn of(topic: &Topic) -> Arc<TopicRef> {
        Arc::new(TopicRef { name: topic.name.clone(), id: topic.id.clone() })
    }

    pub fn bookmark(&self, partition: u32, Place { offset, epoch }: Place) -> Bookmark {
        Bookmark {
            epoch,
            topic_id: self.id.clone(),
            ..Bookmark::new(&self.name, partition, offset)
        }
    }
}

/// The next offset to read, and the epoch that it came with, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub offset: Offset,
    pub epoch: u64,
}

/// The offset before which reading ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bound {
    pub offset: Offset,
    /// The partition has been this long, so only a power cut can have made it shorter.
    pub existed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Following,
    /// The partition is unavailable, and will be asked for again.
    Waiting,
    Paused,
    /// It has reached its bound or failed. Only a seek starts it again.
    Stopped,
}

/// Names a cursor on the wire, and tells replies from before a move from those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag(pub u64);

impl Tag {
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub topic: Arc<TopicRef>,
    pub partition: u32,
    /// Unknown while it is "the start", which moves, and which the broker resolves as it reads.
    place: Option<Place>,
    /// Is told of every move, if the partition is read for a group.
    pub claim: Option<Arc<Claim>>,
    pub bound: Option<Bound>,
    pub tombstones: TombstoneWatch,
    pub event_times: EventTimes,
    /// Where the partition ended, as of the last reply.
    end: Option<Offset>,
    pub state: State,
    tag: Tag,
    /// Where to go instead of `place`, which has expired.
    reset_to: Option<Position>,
    outage: Backoff,
}

impl Cursor {
    /// A cursor at the start, whose tags come after `tag`.
    pub fn new(tag: Tag, topic: Arc<TopicRef>, partition: u32) -> Cursor {
        Cursor {
            topic,
            partition,
            place: None,
            claim: None,
            bound: None,
            tombstones: TombstoneWatch::Fresh,
            event_times: EventTimes::default(),
            end: None,
            state: State::Following,
            tag,
            reset_to: None,
            outage: Backoff::default(),
        }
    }

    pub fn tag(&self) -> Tag {
        self.tag
    }

    pub fn place(&self) -> Option<Place> {
        self.place
    }

    /// Whether a reply with this tag is still wanted.
    pub fn expects(&self, tag: Tag) -> bool {
        self.state == State::Following && self.tag == tag
    }

    /// The request to read from here. Replies to earlier ones no longer count.
    pub fn follow(&mut self) -> v1::Cursor {
        self.state = State::Following;
        self.tag = Tag(self.tag.0.wrapping_add(1 << 32));
        let from = match (self.reset_to, self.place) {
            (None, Some(Place { offset, epoch })) => {
                v1::Position { epoch, ..Position::Offset(offset).into() }
            }
            (edge, _) => edge.unwrap_or(Position::Start).into(),
        };
        v1::Cursor { from: Some(from), tag: self.tag.0, ..self.name() }
    }

    /// Stops reading, and gives the request that says so.
    pub fn unfollow(&mut self, state: State) -> v1::Cursor {
        self.state = state;
        self.name()
    }

    fn name(&self) -> v1::Cursor {
        let (topic, topic_id) = (self.topic.name.clone(), self.topic.id.clone());
        v1::Cursor { topic, topic_id, partition: self.partition, from: None, tag: 0 }
    }

    /// Jumps, and gives the request to read from there unless it is paused.
    pub fn seek(&mut self, place: Option<Place>) -> Option<v1::Cursor> {
        (self.place, self.reset_to, self.outage) = (place, None, Backoff::default());
        self.claim.iter().for_each(|claim| claim.jumped(place));
        (self.state != State::Paused).then(|| self.follow())
    }

    /// Moves to where `reply` begins. Tells the offsets to yield from it, and any that were missed.
    pub fn begin(&mut self, reply: &v1::FetchResponse) -> (Range<Offset>, Option<Missed>) {
        if let Some(bound) = self.bound.as_mut().filter(|bound| bound.existed) {
            bound.offset = bound.offset.min(Offset(reply.end_offset));
        }
        let within = |offset: Offset| self.bound.map_or(offset, |bound| offset.min(bound.offset));
        let from = Offset(reply.from_offset);
        let expired = self.reset_to.take().and(self.place);
        let missed = expired.map(|place| Missed {
            topic: self.topic.name.clone(),
            partition: self.partition,
            from: place.offset,
            offsets: within(from).since(place.offset),
            only_tombstones: false,
        });
        let wanted = from..within(Offset(reply.next_offset)).max(from);
        self.move_to(Some(Place { offset: from, epoch: reply.epoch }));
        (self.end, self.outage) = (Some(Offset(reply.end_offset)), Backoff::default());
        (wanted, missed.filter(|missed| missed.offsets > 0))
    }

    /// The offsets from the start of `reply` on among which it may have missed a tombstone. This must
    /// come before [`Cursor::begin`].
    pub fn missed_tombstones(&mut self, reply: &v1::FetchResponse) -> Option<Missed> {
        if self.reset_to.is_some() {
            // It is told of the offsets that it passes over, and begins anew after them.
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
        if let Some(place) = &mut self.place {
            place.offset = record.offset() + 1;
        }
        if let Some((claim, ticket)) = record.ticket() {
            claim.yielded(ticket);
        }
    }

    /// Moves without a record.
    pub fn move_to(&mut self, place: Option<Place>) {
        self.place = place;
        self.claim.iter().for_each(|claim| claim.moved(place));
    }

    pub fn is_at_bound(&self) -> bool {
        self.place.zip(self.bound).is_some_and(|(place, bound)| place.offset >= bound.offset)
    }

    /// How many offsets it could read without a wait, unless it has yet to hear.
    pub fn unread(&self) -> Option<u64> {
        match self.state {
            State::Following | State::Paused if !self.is_at_bound() => {
                Some(self.end?.since(self.place?.offset))
            }
            _ => Some(0),
        }
    }

    /// Takes the broker's reason for dropping the partition. Gives the request to make at once, if
    /// any, or the error for the application.
    pub fn refused(
        &mut self,
        error: Error,
        reset: Reset,
        patience: Duration,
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
            // There is no such place, and a commit that named it would be refused as a whole.
            ErrorKind::OffsetOutOfRange { .. } | ErrorKind::TopicNotFound => self.move_to(None),
            _ if error.retry() == Retry::Safe => {
                self.state = State::Waiting;
                return if self.outage.is_overdue(patience, now) { Err(error) } else { Ok(None) };
            }
            _ => {}
        }
        self.state = State::Stopped;
        Err(error)
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        let lease = self.claim.as_ref().map_or(0, |claim| claim.lease);
        Some(Bookmark { lease, ..self.topic.bookmark(self.partition, self.place?) })
    }
}
