//! What a log knows of each idempotent producer: its last batches, by which a retry is recognised,
//! and where its open transaction began.
//!
//! The checkpoint holds this state as of the log's settled end, and recovery adds what the entries
//! past that say. So the state outlives the batches themselves, whether those expire or are compacted
//! away, and it follows a truncation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use tidelog_protocol::batch::Producer;
use tidelog_protocol::{Offset, Timestamp};

use super::Store;
use super::format::Head;

/// A producer has at most this many batches unanswered, and may send any of them again.
pub const MAX_IN_FLIGHT: usize = 5;
/// All of those may be uncommitted, and be lost in an election. A copy that does not get the batch before
/// them as an entry, because it has been trimmed or compacted, still has to learn which sequence follows it.
const REMEMBERED_BATCHES: usize = MAX_IN_FLIGHT + 1;

/// Where one of a producer's batches was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBatch {
    pub sequence: i32,
    pub count: u32,
    pub base_offset: Offset,
    pub append_time: Timestamp,
}

/// What one producer has left in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerState {
    pub epoch: i16,
    /// The producer's last numbered batches in that epoch, oldest first.
    pub batches: Vec<StoredBatch>,
    /// The first offset of the producer's open transaction.
    pub open_since: Option<Offset>,
    /// The end of the producer's last entry.
    pub end: Offset,
    pub last_append: Timestamp,
}

/// New states by producer id. The default state says to forget that producer.
pub type ProducerChanges = BTreeMap<i64, ProducerState>;

/// A transaction that holds back the last stable offset.
struct UnstableTransaction {
    producer_id: i64,
    /// The end of the transaction's marker, if that is written but not yet durable and committed.
    ended_at: Option<Offset>,
}

/// The producers as the checkpoint stores them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerTable {
    pub states: BTreeMap<i64, ProducerState>,
    /// No producer with this id or a higher one has been forgotten.
    pub forgotten_below: i64,
}

pub struct Producers {
    /// As of the log end offset.
    written: ProducerTable,
    /// By first offset.
    unstable: BTreeMap<Offset, UnstableTransaction>,
    /// The offset that was last given to [`Producers::release`].
    released_to: Offset,
    /// The producers that have written since the last sync began.
    unsynced: BTreeSet<i64>,
    /// The settled changes that the checkpoint has not been given yet.
    changes: ProducerChanges,
    in_all_logs: Arc<AtomicUsize>,
}

impl Producers {
    pub(super) fn new(store: &Store, written: ProducerTable) -> Producers {
        store.producers.fetch_add(written.states.len(), Relaxed);
        let (released_to, unsynced, changes) = Default::default();
        let unstable = written.states.iter().filter_map(|(&producer_id, state)| {
            Some((state.open_since?, UnstableTransaction { producer_id, ended_at: None }))
        });
        let (unstable, in_all_logs) = (unstable.collect(), store.producers.clone());
        Producers { written, unstable, released_to, unsynced, changes, in_all_logs }
    }

    pub fn get(&self, id: i64) -> Option<&ProducerState> {
        self.written.states.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, &ProducerState)> {
        self.written.states.iter().map(|(id, state)| (*id, state))
    }

    /// The first offset and the producer of each transaction that has no durable and committed
    /// marker, oldest first.
    pub fn unstable_transactions(&self) -> impl Iterator<Item = (Offset, i64)> {
        self.unstable.iter().map(|(first, transaction)| (*first, transaction.producer_id))
    }

    /// Whether a producer that is not known may have been known once.
    pub fn may_have_forgotten(&self, id: i64) -> bool {
        id < self.written.forgotten_below
    }

    /// The part of the state that a replica cannot learn from the entries at `offset` and later. Without
    /// it, that replica would store a retry again, and would write no marker for a transaction.
    pub fn before(&self, offset: Offset) -> ProducerTable {
        let open = self
            .unstable
            .range(..offset)
            .filter(|(_, it)| it.ended_at.is_none_or(|end| end > offset));
        let open = BTreeMap::from_iter(open.map(|(first, it)| (it.producer_id, *first)));
        let states = self.iter().filter_map(|(id, state)| {
            let batches =
                Vec::from_iter(state.batches.iter().copied().filter(|it| it.base_offset < offset));
            let (open_since, end) = (open.get(&id).copied(), state.end.min(offset));
            let is_needed = state.end <= offset || open_since.is_some() || !batches.is_empty();
            is_needed.then_some((id, ProducerState { batches, open_since, end, ..*state }))
        });
        ProducerTable { states: states.collect(), forgotten_below: self.written.forgotten_below }
    }

    /// How many producer states all the logs have between them.
    pub fn in_all_logs(&self) -> usize {
        self.in_all_logs.load(Relaxed)
    }

    /// Takes note of the log's next entry.
    pub(super) fn observe(&mut self, Head { stamp, batch }: &Head) {
        let Producer { id: id @ 0.., epoch, sequence } = batch.producer else { return };
        let state = self.written.states.entry(id).or_insert_with(|| {
            self.in_all_logs.fetch_add(1, Relaxed);
            ProducerState::default()
        });
        if epoch > state.epoch {
            state.epoch = epoch;
            state.batches.clear();
        }
        let (base_offset, append_time) = (batch.base_offset, stamp.append_time);
        (state.end, state.last_append) = (batch.end_offset(), append_time);
        // A copy that was made afresh begins with the producer's latest epoch, and may see earlier batches.
        if sequence >= 0 && epoch == state.epoch {
            if state.batches.len() == REMEMBERED_BATCHES {
                state.batches.remove(0);
            }
            let count = batch.span;
            state.batches.push(StoredBatch { sequence, count, base_offset, append_time });
        }
        if batch.is_transactional() {
            let first = *state.open_since.get_or_insert(base_offset);
            let ended_at = state.open_since.take_if(|_| stamp.marker.is_some()).map(|_| state.end);
            self.unstable.insert(first, UnstableTransaction { producer_id: id, ended_at });
        }
        self.unsynced.insert(id);
    }

    /// The changes that a sync which begins now will make durable.
    pub(super) fn begin_sync(&mut self) -> ProducerChanges {
        let ids = std::mem::take(&mut self.unsynced).into_iter();
        ids.map(|id| (id, self.written.states[&id].clone())).collect()
    }

    /// Lets the last stable offset pass the transactions whose markers lie below `offset`.
    pub(super) fn release(&mut self, offset: Offset) {
        if std::mem::replace(&mut self.released_to, offset) != offset {
            self.unstable.retain(|_, it| it.ended_at.is_none_or(|end| end > offset));
        }
    }

    /// Hands changes from [`Producers::begin_sync`] to the next checkpoint.
    pub(super) fn settle(&mut self, changes: ProducerChanges) {
        self.changes.extend(changes);
    }

    /// Every producer, as of the log end offset.
    pub(super) fn table(&self) -> ProducerTable {
        self.written.clone()
    }

    /// The producers whose settled state has changed since the last call.
    pub(super) fn take_changes(&mut self) -> ProducerTable {
        let states = std::mem::take(&mut self.changes);
        ProducerTable { states, forgotten_below: self.written.forgotten_below }
    }

    /// Forgets the producers that have not written since `cutoff`, and returns true if there were
    /// any. A producer stays while it has a transaction open, or an entry past `settled_end`.
    pub(super) fn forget_silent(&mut self, cutoff: Timestamp, settled_end: Offset) -> bool {
        let ProducerTable { states, forgotten_below } = &mut self.written;
        let is_old = |_: &i64, state: &mut ProducerState| {
            state.last_append <= cutoff && state.end <= settled_end && state.open_since.is_none()
        };
        let mut has_forgotten = false;
        for (id, _) in states.extract_if(.., is_old) {
            *forgotten_below = (*forgotten_below).max(id.saturating_add(1));
            self.changes.insert(id, ProducerState::default());
            self.in_all_logs.fetch_sub(1, Relaxed);
            has_forgotten = true;
        }
        has_forgotten
    }
}

impl Drop for Producers {
    fn drop(&mut self) {
        self.in_all_logs.fetch_sub(self.written.states.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tidelog_protocol::batch::Batch;

    use super::*;
    use crate::disk::sim::Sim;
    use crate::log::StoreLimits;
    use crate::log::format::{Marker, Stamp};

    /// One record of producer 7 in epoch 1, whose sequence is its offset.
    fn write(offset: u64) -> Head {
        let mut head = Head::of(Stamp::default(), &Batch::gap(1).in_transaction(7, 1));
        (head.batch.base_offset, head.batch.producer.sequence) = (Offset(offset), offset as i32);
        head
    }

    #[test]
    fn copy_knows_where_a_producer_stood_although_five_uncommitted_batches_have_followed() {
        let store = Store::new(Sim::new(0).env(), "/data".as_ref(), StoreLimits::default());
        let mut leader = Producers::new(&store, ProducerTable::default());
        (0..8).for_each(|offset| leader.observe(&write(offset)));
        let copy = Producers::new(&store, leader.before(Offset(3)));
        let last = copy.get(7).and_then(|state| state.batches.last());
        assert_eq!(last.map(|it| it.sequence + it.count as i32), Some(3));
    }

    #[test]
    fn copy_that_begins_inside_a_transaction_keeps_no_sequence_from_before_its_marker() {
        let stamp =
            Stamp { marker: Some(Marker { commits: true, first: Offset(0) }), ..Stamp::default() };
        let mut marker = Head::of(stamp, &Batch::marker(7, 2, true, Timestamp(0)));
        marker.batch.base_offset = Offset(2);
        let log = [write(0), write(1), marker];

        let store = Store::new(Sim::new(0).env(), "/data".as_ref(), StoreLimits::default());
        let mut leader = Producers::new(&store, ProducerTable::default());
        log.iter().for_each(|head| leader.observe(head));
        // The marker is not committed yet, so the copy begins with the producer in its new epoch.
        let mut copy = Producers::new(&store, leader.before(Offset(1)));
        log[1..].iter().for_each(|head| copy.observe(head));
        assert_eq!(copy.get(7), leader.get(7));
    }
}
