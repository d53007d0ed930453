//! What a log knows of each idempotent producer: its last batches, by which a repeat is recognised,
//! and where its open transaction began.
//!
//! The checkpoint holds them as of its durable end, and recovery adds those of the tail. So they
//! outlive the batches themselves, whether those expire or are compacted away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_protocol::batch::Producer;
use tidelog_protocol::{Offset, Timestamp};

use super::Store;
use super::format::Head;

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

/// Where one of a producer's batches was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub sequence: i32,
    pub count: u32,
    pub base_offset: Offset,
    pub append_time: Timestamp,
}

/// What one producer has left in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProducerState {
    pub epoch: i16,
    /// Its last numbered batches in that epoch, oldest first.
    pub batches: Vec<Stored>,
    pub open_since: Option<Offset>,
    /// The end of its last entry, and when that was appended.
    pub end: Offset,
    pub last_append: Timestamp,
}

/// A transaction that committed readers may not pass.
struct Hold {
    producer_id: i64,
    /// The end of its marker, which is not durable yet.
    ended_at: Option<Offset>,
}

/// Producers by id. In a roll of changes, the default trail says to forget one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roll {
    pub trails: BTreeMap<i64, ProducerState>,
    /// No producer with this id or a higher one has been forgotten.
    pub forgotten_below: i64,
}

pub struct Producers {
    written: Roll,
    /// By first offset.
    holds: BTreeMap<Offset, Hold>,
    /// Those that have written since the last sync began.
    unsynced: BTreeSet<i64>,
    /// The durable changes that the checkpoint has not been given yet.
    changes: BTreeMap<i64, ProducerState>,
    in_all_logs: Arc<AtomicUsize>,
}

impl Producers {
    pub(super) fn new(store: &Store, written: Roll) -> Producers {
        store.producers.fetch_add(written.trails.len(), Relaxed);
        let (unsynced, changes) = Default::default();
        let holds = written.trails.iter().filter_map(|(&producer_id, trail)| {
            Some((trail.open_since?, Hold { producer_id, ended_at: None }))
        });
        Producers {
            holds: holds.collect(),
            written,
            unsynced,
            changes,
            in_all_logs: store.producers.clone(),
        }
    }

    pub fn get(&self, id: i64) -> Option<&ProducerState> {
        self.written.trails.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, &ProducerState)> {
        self.written.trails.iter().map(|(id, trail)| (*id, trail))
    }

    /// The first offset and the producer of each transaction without a durable marker, in order.
    pub fn unsettled(&self) -> impl Iterator<Item = (Offset, i64)> {
        self.holds.iter().map(|(first, hold)| (*first, hold.producer_id))
    }

    /// Whether a producer that has no trail may once have had one.
    pub fn may_have_forgotten(&self, id: i64) -> bool {
        id < self.written.forgotten_below
    }

    /// How many trails all the logs have between them.
    pub fn in_all_logs(&self) -> usize {
        self.in_all_logs.load(Relaxed)
    }

    /// Takes note of the log's next entry.
    pub(super) fn observe(&mut self, Head { stamp, batch }: &Head) {
        let Producer { id: id @ 0.., epoch, sequence } = batch.producer else { return };
        let trail = self.written.trails.entry(id).or_insert_with(|| {
            self.in_all_logs.fetch_add(1, Relaxed);
            ProducerState::default()
        });
        if epoch > trail.epoch {
            trail.epoch = epoch;
            trail.batches.clear();
        }
        let (base_offset, append_time) = (batch.base_offset, stamp.append_time);
        (trail.end, trail.last_append) = (batch.end_offset(), append_time);
        if sequence >= 0 {
            if trail.batches.len() == REMEMBERED_BATCHES {
                trail.batches.remove(0);
            }
            trail.batches.push(Stored { sequence, count: batch.span, base_offset, append_time });
        }
        if batch.is_transactional() {
            let first = *trail.open_since.get_or_insert(base_offset);
            let ended_at = trail.open_since.take_if(|_| stamp.marker.is_some()).map(|_| trail.end);
            self.holds.insert(first, Hold { producer_id: id, ended_at });
        }
        self.unsynced.insert(id);
    }

    /// The changes that a sync which begins now will make durable.
    pub(super) fn begin_sync(&mut self) -> Roll {
        let ids = std::mem::take(&mut self.unsynced).into_iter();
        Roll {
            trails: ids.map(|id| (id, self.written.trails[&id].clone())).collect(),
            ..Roll::default()
        }
    }

    /// Lets readers past the transactions whose markers are now durable.
    pub(super) fn release(&mut self, durable_end: Offset) {
        self.holds.retain(|_, hold| hold.ended_at.is_none_or(|end| end > durable_end));
    }

    pub(super) fn finish_sync(&mut self, synced: Roll, durable_end: Offset) {
        self.release(durable_end);
        self.changes.extend(synced.trails);
    }

    /// All of it, where a checkpoint would take only the changes.
    pub(super) fn roll(&self) -> Roll {
        self.written.clone()
    }

    pub(super) fn take_changes(&mut self) -> Roll {
        let trails = std::mem::take(&mut self.changes);
        Roll { trails, forgotten_below: self.written.forgotten_below }
    }

    /// Tells whether any was forgotten. One stays while it has a transaction open, or its last
    /// entry is not durable.
    pub(super) fn forget_silent(&mut self, cutoff: Timestamp, durable_end: Offset) -> bool {
        let Roll { trails, forgotten_below } = &mut self.written;
        let is_old = |_: &i64, it: &mut ProducerState| {
            it.last_append <= cutoff && it.end <= durable_end && it.open_since.is_none()
        };
        let mut any = false;
        for (id, _) in trails.extract_if(.., is_old) {
            *forgotten_below = (*forgotten_below).max(id.saturating_add(1));
            self.changes.insert(id, ProducerState::default());
            self.in_all_logs.fetch_sub(1, Relaxed);
            any = true;
        }
        any
    }
}

impl Drop for Producers {
    fn drop(&mut self) {
        self.in_all_logs.fetch_sub(self.written.trails.len(), Relaxed);
    }
}
