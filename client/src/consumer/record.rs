//! A record that was read: a few numbers, and one counted reference to its batch.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::batch;

use super::owned_partition::{OwnedPartition, RecordId};
use super::position::{FetchPosition, TopicRef};
use crate::{Bookmark, Offset, Timestamp};

/// What the records of one batch have in common.
#[derive(Debug)]
pub(super) struct SharedBatch {
    pub topic: Arc<TopicRef>,
    pub partition: u32,
    pub epoch: u64,
    pub append_time: Timestamp,
    /// The records, decompressed. They are under 4 GiB.
    pub bytes: Bytes,
    /// In a group, the owned partition that the batch was read from, and the batch's number there.
    pub owned: Option<(Arc<OwnedPartition>, u64)>,
}

impl Drop for SharedBatch {
    fn drop(&mut self) {
        self.owned.iter().for_each(|(owned, batch)| owned.batch_dropped(*batch));
    }
}

/// A record that was read. It borrows from its batch, so it is cheap to clone, but keeps the whole
/// batch in memory: copy out what is to be kept for long.
#[derive(Clone)]
pub struct Record {
    shared: Arc<SharedBatch>,
    offset: Offset,
    event_time: Timestamp,
    key: Span,
    value: Span,
    headers: Span,
}

/// A range of [`SharedBatch::bytes`], or null. It is one word, so that a record moves in registers. A
/// value that is written in halves and then read whole stalls the CPU.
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
    /// Takes a `record` that borrows from the bytes of `shared`.
    #[inline(always)]
    pub(super) fn new(shared: &Arc<SharedBatch>, record: &batch::Record) -> Record {
        Record {
            shared: Arc::clone(shared),
            offset: record.offset,
            event_time: record.event_time,
            key: Span::of(record.key, &shared.bytes),
            value: Span::of(record.value, &shared.bytes),
            headers: Span::of(Some(record.headers.encoded()), &shared.bytes),
        }
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.shared.topic.name
    }

    /// The partition.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.shared.partition
    }

    /// The record's offset in its partition.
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
        self.shared.append_time
    }

    /// The key, or null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.key.range().map(|range| &self.shared.bytes[range])
    }

    /// The value, or null.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value.range().map(|range| &self.shared.bytes[range])
    }

    /// The key as a handle on the batch, without a copy.
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key.range().map(|range| self.shared.bytes.slice(range))
    }

    /// The value as a handle on the batch, without a copy.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value.range().map(|range| self.shared.bytes.slice(range))
    }

    /// The headers in order, each a name and a value or null.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> + Clone {
        batch::Headers::from_encoded(&self.shared.bytes[self.headers.range().unwrap_or_default()])
    }

    /// Says that the record has been handled, so that with [`Commits::WhenDone`] the group's
    /// bookmark may pass it. It can be called on any task, in any order, and more than once.
    ///
    /// [`Commits::WhenDone`]: crate::Commits::WhenDone
    #[inline]
    pub fn done(&self) {
        if let Some((owned, record_id)) = self.record_id() {
            owned.done(record_id);
        }
    }

    #[inline]
    pub(super) fn record_id(&self) -> Option<(&OwnedPartition, RecordId)> {
        let (owned, batch) = self.shared.owned.as_ref()?;
        let position = FetchPosition { offset: self.offset, epoch: self.shared.epoch };
        Some((owned, RecordId { batch: *batch, position }))
    }

    /// The bookmark that says that this record, and all before it in its partition, are handled.
    pub fn bookmark(&self) -> Bookmark {
        let SharedBatch { topic, partition, epoch, owned, .. } = &*self.shared;
        let lease = owned.as_ref().map_or(0, |(owned, _)| owned.lease);
        let position = FetchPosition { offset: self.offset + 1, epoch: *epoch };
        topic.bookmark(*partition, position, lease)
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
