//! A record on its way out: a few numbers, and one counted reference to its batch.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::batch;

use super::claim::{Claim, Ticket};
use super::cursor::{Place, TopicRef};
use crate::{Bookmark, Offset, Timestamp};

/// What the records of one batch have in common.
#[derive(Debug)]
pub(super) struct Origin {
    pub topic: Arc<TopicRef>,
    pub partition: u32,
    pub epoch: u64,
    pub append_time: Timestamp,
    /// The records, decompressed. They are under 4 GiB.
    pub bytes: Bytes,
    /// The claim that it was read under, and its number there.
    pub claim: Option<(Arc<Claim>, u64)>,
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.claim.iter().for_each(|(claim, batch)| claim.batch_dropped(*batch));
    }
}

/// A record that was read. It borrows from its batch, so it is cheap to clone, but keeps the whole
/// batch in memory: copy out what is to be kept for long.
#[derive(Clone)]
pub struct Record {
    origin: Arc<Origin>,
    offset: Offset,
    event_time: Timestamp,
    key: Span,
    value: Span,
    headers: Span,
}

/// A part of [`Origin::bytes`], or null. It is one word, so that a record moves in registers: one
/// that is written in halves and then read whole stalls the CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Span(u64);

impl Span {
    const NULL: Span = Span(u64::MAX);

    #[inline]
    fn of(part: Option<&[u8]>, whole: &[u8]) -> Span {
        let start = |part: &[u8]| (part.as_ptr().addr() - whole.as_ptr().addr()) as u64;
        part.map_or(Span::NULL, |part| Span(start(part) << 32 | part.len() as u64))
    }

    #[inline]
    fn range(self) -> Option<Range<usize>> {
        let (start, len) = ((self.0 >> 32) as usize, self.0 as u32 as usize);
        (self != Span::NULL).then(|| start..start + len)
    }
}

impl Record {
    /// Takes a `record` that borrows from the bytes of `origin`.
    #[inline(always)]
    pub(super) fn new(origin: &Arc<Origin>, record: &batch::Record) -> Record {
        Record {
            origin: Arc::clone(origin),
            offset: record.offset,
            event_time: record.event_time,
            key: Span::of(record.key, &origin.bytes),
            value: Span::of(record.value, &origin.bytes),
            headers: Span::of(Some(record.headers.encoded()), &origin.bytes),
        }
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.origin.topic.name
    }

    /// The partition.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.origin.partition
    }

    /// Its place in the partition.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// When the event happened, as its producer said.
    #[inline]
    pub fn event_time(&self) -> Timestamp {
        self.event_time
    }

    /// When the broker stored it.
    #[inline]
    pub fn append_time(&self) -> Timestamp {
        self.origin.append_time
    }

    /// The key, or null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.key.range().map(|range| &self.origin.bytes[range])
    }

    /// The value, or null.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value.range().map(|range| &self.origin.bytes[range])
    }

    /// The key as a handle on the batch, without a copy.
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key.range().map(|range| self.origin.bytes.slice(range))
    }

    /// The value as a handle on the batch, without a copy.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value.range().map(|range| self.origin.bytes.slice(range))
    }

    /// The headers in order, each a name and a value or null.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> + Clone {
        batch::Headers::from_encoded(&self.origin.bytes[self.headers.range().unwrap_or_default()])
    }

    /// Says that the record has been handled, so that with [`Commits::WhenDone`] the group's
    /// bookmark may pass it. It can be called on any task, in any order, and more than once.
    ///
    /// [`Commits::WhenDone`]: crate::Commits::WhenDone
    #[inline]
    pub fn done(&self) {
        if let Some((claim, ticket)) = self.ticket() {
            claim.done(ticket);
        }
    }

    #[inline]
    pub(super) fn ticket(&self) -> Option<(&Claim, Ticket)> {
        let (claim, batch) = self.origin.claim.as_ref()?;
        let place = Place { offset: self.offset, epoch: self.origin.epoch };
        Some((claim, Ticket { batch: *batch, place }))
    }

    /// The bookmark that says that this record, and all before it in its partition, are handled.
    pub fn bookmark(&self) -> Bookmark {
        let Origin { topic, partition, epoch, claim, .. } = &*self.origin;
        let lease = claim.as_ref().map_or(0, |(claim, _)| claim.lease);
        let place = Place { offset: self.offset + 1, epoch: *epoch };
        Bookmark { lease, ..topic.bookmark(*partition, place) }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset)
            .field("event_time", &self.event_time)
            .field("append_time", &self.append_time())
            .field("key", &self.key_bytes())
            .field("value", &self.value_bytes())
            .field("headers", &self.headers().collect::<Vec<_>>())
            .finish()
    }
}
