//! The last batches of each idempotent producer in a log, by which a repeat is recognised.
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

/// A producer's latest epoch, and its last batches in that epoch, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trail {
    pub epoch: i16,
    pub batches: Vec<Stored>,
}

/// Producers by id. In a roll of changes, an empty trail says to forget one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roll {
    pub trails: BTreeMap<i64, Trail>,
    /// No producer with this id or a higher one has been forgotten.
    pub forgotten_below: i64,
}

pub struct Producers {
    written: Roll,
    /// Those that have written since the last sync began.
    unsynced: BTreeSet<i64>,
    /// The durable changes that the checkpoint has not been given yet.
    changes: BTreeMap<i64, Trail>,
    in_all_logs: Arc<AtomicUsize>,
}

impl Producers {
    pub(super) fn new(store: &Store, written: Roll) -> Producers {
        store.producers.fetch_add(written.trails.len(), Relaxed);
        let (unsynced, changes) = Default::default();
        Producers { written, unsynced, changes, in_all_logs: store.producers.clone() }
    }

    pub fn trail(&self, id: i64) -> Option<&Trail> {
        self.written.trails.get(&id)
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
            Trail::default()
        });
        if std::mem::replace(&mut trail.epoch, epoch) != epoch {
            trail.batches.clear();
        } else if trail.batches.len() == REMEMBERED_BATCHES {
            trail.batches.remove(0);
        }
        let (base_offset, append_time) = (batch.base_offset, stamp.append_time);
        trail.batches.push(Stored { sequence, count: batch.span, base_offset, append_time });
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

    pub(super) fn finish_sync(&mut self, synced: Roll) {
        self.changes.extend(synced.trails);
    }

    pub(super) fn take_changes(&mut self) -> Roll {
        let trails = std::mem::take(&mut self.changes);
        Roll { trails, forgotten_below: self.written.forgotten_below }
    }

    /// Tells whether any was forgotten. One whose last batch is not durable yet stays.
    pub(super) fn forget_silent(&mut self, cutoff: Timestamp, durable_end: Offset) -> bool {
        let Roll { trails, forgotten_below } = &mut self.written;
        let is_old = |last: &Stored| last.append_time <= cutoff && last.base_offset < durable_end;
        let mut any = false;
        for (id, _) in trails.extract_if(.., |_, trail| trail.batches.last().is_some_and(is_old)) {
            *forgotten_below = (*forgotten_below).max(id.saturating_add(1));
            self.changes.insert(id, Trail::default());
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
