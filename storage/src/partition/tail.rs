//! A partition's newest batches in memory, so that any number of readers who keep up cost no read.
//!
//! The tail is only a cache: whatever it lacks is read from the files. It fills only while some
//! reader follows the partition. Following begins when a read reaches the end, and stops when a
//! batch is evicted unread. The tail's lock is never held through I/O, so an async task may take
//! it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;
use tidelog_config::TopicSettings;
use tidelog_protocol::{Offset, Timestamp};

use crate::log::{Entry, Head, expiry_cutoff};

/// The memory that all tails share. One tail may take up to half of it.
pub struct TailBudget {
    limit: u64,
    used: AtomicU64,
}

pub struct Tail {
    budget: Arc<TailBudget>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    settings: TopicSettings,
    /// In order, with gaps where the log has markers.
    entries: VecDeque<Entry>,
    bytes: u64,
    is_followed: bool,
    /// The furthest that a reader has got.
    read_to: Offset,
    /// The entries below this offset were already here at the last call of [`Tail::age`].
    aged_to: Offset,
}

impl TailBudget {
    pub fn new(limit: u64) -> Arc<TailBudget> {
        Arc::new(TailBudget { limit, used: AtomicU64::new(0) })
    }

    #[cfg(feature = "simulation")]
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    fn try_take(&self, bytes: u64) -> bool {
        let take = |used| Some(used + bytes).filter(|used| *used <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}

fn cost(head: &Head) -> u64 {
    head.entry_len() + 2 * size_of::<Entry>() as u64
}

impl Tail {
    pub fn new(budget: &Arc<TailBudget>, settings: TopicSettings) -> Arc<Tail> {
        let state = Mutex::new(State { settings, ..State::default() });
        Arc::new(Tail { budget: budget.clone(), state })
    }

    pub(super) fn configure(&self, settings: TopicSettings) {
        self.state.lock().settings = settings;
    }

    /// Caches a batch that has just been written, if a reader is following and there is room.
    pub(super) fn push(&self, head: Head, batch: impl FnOnce() -> Bytes) {
        let (mut state, bytes) = (self.state.lock(), cost(&head));
        loop {
            if !state.is_followed {
                return;
            }
            if state.bytes + bytes <= self.budget.limit / 2 && self.budget.try_take(bytes) {
                break;
            }
            if !self.evict(&mut state) {
                return;
            }
        }
        state.bytes += bytes;
        drop(state);
        let entry = Entry { head, bytes: batch() };
        self.state.lock().entries.push_back(entry);
    }

    /// Evicts the entries that were already here at the last call.
    pub(super) fn age(&self) {
        let state = &mut *self.state.lock();
        while state.entries.front().is_some_and(|it| it.head.batch.base_offset < state.aged_to) {
            self.evict(state);
        }
        match state.entries.back() {
            Some(last) => state.aged_to = last.head.batch.end_offset(),
            None => state.entries.shrink_to_fit(),
        }
    }

    /// Evicts everything, because the log's entries may have changed.
    pub(super) fn clear(&self) {
        let state = &mut *self.state.lock();
        while self.evict(state) {}
        (state.read_to, state.aged_to) = Default::default();
    }

    fn evict(&self, state: &mut State) -> bool {
        let Some(Entry { head, .. }) = state.entries.pop_front() else { return false };
        state.is_followed &= head.batch.end_offset() <= state.read_to;
        state.bytes -= cost(&head);
        self.budget.used.fetch_sub(cost(&head), Relaxed);
        true
    }

    /// Takes note that a reader has got to `next`, and that the partition ends at `end` for that
    /// reader.
    pub fn note_reader(&self, next: Offset, end: Offset) {
        let state = &mut *self.state.lock();
        state.read_to = state.read_to.max(next);
        state.is_followed |= next >= end;
    }

    /// The entries from the one that holds the first of `offsets`, if that entry is cached and has
    /// not expired. They fill at most `max_bytes`, except that the first comes whatever its size.
    pub fn read(
        &self,
        offsets: Range<Offset>,
        epoch: u64,
        now: Timestamp,
        max_bytes: u64,
    ) -> Option<Vec<Entry>> {
        let state = self.state.lock();
        let cutoff = expiry_cutoff(now, &state.settings);
        let first = state.entries.partition_point(|it| it.head.batch.end_offset() <= offsets.start);
        let (mut next, mut bytes, mut found) = (offsets.start, 0, Vec::new());
        for entry @ Entry { head: Head { stamp, batch }, .. } in state.entries.range(first..) {
            bytes += entry.head.entry_len();
            let follows = batch.base_offset <= next && next < offsets.end && stamp.epoch == epoch;
            let is_alive = cutoff.is_none_or(|cutoff| stamp.append_time > cutoff);
            if !follows || !is_alive || (bytes > max_bytes && !found.is_empty()) {
                break;
            }
            next = batch.end_offset();
            found.push(entry.clone());
        }
        (!found.is_empty()).then_some(found)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.clear();
    }
}
