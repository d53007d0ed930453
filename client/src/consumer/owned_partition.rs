//! A partition that the consumer reads for a group, from its assignment until it is revoked or
//! lost. This tracks the records that the application is working on, and so the offset that may be
//! committed.
//!
//! ```text
//!  done  done  open  done  open │ not yielded yet
//!              ▲                ▲
//!           the floor          next
//! ```
//!
//! A record is *open* from when it is yielded until it is marked done. The *floor* is the offset of
//! the oldest open record, or the next offset if there is none, and is what gets committed. Only
//! open records are listed, so the list is no longer than the number of records that the
//! application holds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::position::{FetchPosition, TopicRef};
use crate::{Bookmark, Commits, Offset, TopicPartition};

#[derive(Debug)]
pub(super) struct OwnedPartition {
    pub topic: Arc<TopicRef>,
    pub partition: u32,
    pub lease: u64,
    pub owner: Owner,
    /// The group's bookmark when the consumer got the partition.
    pub assigned_with: Option<Bookmark>,
    tracker: Mutex<Tracker>,
}

/// What all the partitions of one membership have in common.
#[derive(Clone, Debug)]
pub(super) struct Owner {
    /// Empty for a consumer that has not joined.
    pub member_id: Arc<str>,
    pub commits: Commits,
    /// Notified when a released partition has no open record left.
    pub finished: Arc<Notify>,
}

/// Identifies a yielded record. Batches are numbered as they are opened, which distinguishes a
/// record from the same one read again after a seek.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RecordId {
    pub batch: u64,
    pub position: FetchPosition,
}

#[derive(Debug, Default)]
struct Tracker {
    next: Option<FetchPosition>,
    batches: u64,
    /// The open records, oldest first.
    open: VecDeque<RecordId>,
    /// The first record that was dropped without being done. The floor never passes it.
    abandoned: Option<RecordId>,
    /// The first record that was yielded since the last transaction ended.
    uncommitted: Option<FetchPosition>,
    /// The bookmark that the broker is known to hold.
    committed: Option<FetchPosition>,
    is_released: bool,
    /// The record at the floor at the last call of `overdue`, and since when it has been there.
    watched: Option<(RecordId, Instant)>,
}

/// A record that has held the floor for too long.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Overdue {
    Open,
    Abandoned(Offset),
}

impl Tracker {
    fn oldest(&self) -> Option<RecordId> {
        self.open.front().copied().into_iter().chain(self.abandoned).min()
    }

    fn is_finished(&self) -> bool {
        self.is_released && self.open.is_empty() && self.uncommitted.is_none()
    }
}

impl OwnedPartition {
    pub fn new(
        topic: Arc<TopicRef>,
        partition: u32,
        lease: u64,
        owner: Owner,
        assigned_with: Option<Bookmark>,
    ) -> Arc<OwnedPartition> {
        let committed = assigned_with.as_ref().map(FetchPosition::from);
        let tracker = Mutex::new(Tracker { next: committed, committed, ..Tracker::default() });
        Arc::new(OwnedPartition { topic, partition, lease, owner, assigned_with, tracker })
    }

    pub fn name(&self) -> TopicPartition {
        TopicPartition { topic: self.topic.name.clone(), partition: self.partition }
    }

    pub fn bookmark(&self, position: FetchPosition) -> Bookmark {
        self.topic.bookmark(self.partition, position, self.lease)
    }

    /// Numbers a batch whose records are about to be yielded.
    pub fn open_batch(&self) -> u64 {
        let mut tracker = self.tracker.lock();
        tracker.batches += 1;
        tracker.batches
    }

    #[inline]
    pub fn yielded(&self, record_id: RecordId) {
        let mut tracker = self.tracker.lock();
        tracker.next =
            Some(FetchPosition { offset: record_id.position.offset + 1, ..record_id.position });
        match self.owner.commits {
            Commits::WhenDone => tracker.open.push_back(record_id),
            Commits::InTransaction => _ = tracker.uncommitted.get_or_insert(record_id.position),
            _ => {}
        }
    }

    /// Records that the position has moved without a record, as over a gap.
    pub fn moved(&self, next: Option<FetchPosition>) {
        self.tracker.lock().next = next;
    }

    /// Records a seek, after which earlier records no longer hold back the floor.
    pub fn jumped(&self, next: Option<FetchPosition>) {
        let mut tracker = self.tracker.lock();
        (tracker.next, tracker.abandoned) = (next, None);
        tracker.open.clear();
    }

    #[inline]
    pub fn done(&self, record_id: RecordId) {
        self.close(|tracker| {
            if tracker.open.pop_front_if(|first| *first == record_id).is_none()
                && let Ok(index) = tracker.open.binary_search(&record_id)
            {
                tracker.open.remove(index);
            }
        });
    }

    /// Records that every record of a batch has been dropped. Those that are still open are
    /// abandoned.
    pub fn batch_dropped(&self, batch: u64) {
        self.close(|Tracker { open, abandoned, .. }| {
            let range = open.partition_point(|it| it.batch < batch)
                ..open.partition_point(|it| it.batch <= batch);
            *abandoned = abandoned.iter().copied().chain(open.drain(range).next()).min();
        });
    }

    /// Records that the application has been told of the partition's revocation, and has polled
    /// again.
    pub fn release(&self) {
        self.close(|tracker| tracker.is_released = true);
    }

    #[inline]
    fn close<T>(&self, change: impl FnOnce(&mut Tracker) -> T) -> T {
        let mut tracker = self.tracker.lock();
        let result = change(&mut tracker);
        if tracker.is_finished() {
            self.owner.finished.notify_one();
        }
        result
    }

    /// Whether a record has been yielded that no transaction has committed.
    pub fn has_uncommitted(&self) -> bool {
        self.tracker.lock().uncommitted.is_some()
    }

    /// Records that a transaction has committed the bookmark at `position`.
    pub fn committed_by_transaction(&self, position: FetchPosition) {
        self.close(|tracker| (tracker.committed, tracker.uncommitted) = (Some(position), None));
    }

    /// Moves back to the first record that no transaction has committed. Returns false if there is
    /// none.
    pub fn rewind(&self) -> bool {
        self.close(|tracker| {
            tracker.uncommitted.take().inspect(|first| tracker.next = Some(*first)).is_some()
        })
    }

    pub fn next(&self) -> Option<FetchPosition> {
        self.tracker.lock().next
    }

    /// Whether the partition has been released and all work on its records has ended.
    pub fn is_finished(&self) -> bool {
        self.tracker.lock().is_finished()
    }

    pub fn set_committed(&self, position: Option<FetchPosition>) {
        self.tracker.lock().committed = position;
    }

    /// Returns the floor, unless the broker is known to have that bookmark already.
    pub fn uncommitted_floor(&self) -> Option<FetchPosition> {
        let tracker = self.tracker.lock();
        let floor = tracker.oldest().map(|oldest| oldest.position).or(tracker.next);
        floor.filter(|_| floor != tracker.committed)
    }

    /// Returns the record that has held the floor for `max_wait`, if there is one. The caller must
    /// call this at intervals much shorter than `max_wait`.
    pub fn overdue(&self, max_wait: Duration, now: Instant) -> Option<Overdue> {
        let mut tracker = self.tracker.lock();
        let oldest = tracker.oldest();
        if tracker.watched.map(|(record_id, _)| record_id) != oldest {
            tracker.watched = oldest.map(|record_id| (record_id, now));
        }
        let (record_id, _) = tracker.watched.filter(|(_, since)| now - *since >= max_wait)?;
        Some(match tracker.abandoned == Some(record_id) {
            true => Overdue::Abandoned(record_id.position.offset),
            false => Overdue::Open,
        })
    }
}

#[cfg(test)]
mod tests;
