//! The high watermark, and the part of a log that is settled.
//!
//! Entries below the high watermark are committed: every future leader has them, so they are never
//! truncated. The log is told its high watermark, and does not work it out.
//!
//! The *settled* part of the log is both committed and synced in its own segments, so neither an
//! election nor a power cut can take it. Only that part is recorded in the checkpoint or compacted.
//! As a result, whatever a truncation removes lies past the checkpoint, and ordinary recovery can
//! rebuild the state of what is left.
//!
//! The checkpoint needs the producers' state and the last segment's summary as of its end. Each sync
//! captures those in a [`SyncPoint`], which becomes the settled end once the high watermark reaches
//! it. A log that has no other replica gets there as soon as the sync has finished.

use tidelog_protocol::Offset;

use super::producers::ProducerChanges;
use super::summary::Summary;
use super::{Log, LogEnd};

/// Past this many, the newest sync points are merged. The oldest is kept as it is, so that the
/// settled end advances even if the high watermark always lags behind the syncs.
const MAX_UNCOMMITTED_SYNCS: usize = 2;

/// The log as it was when a sync began.
#[derive(Default)]
pub(super) struct SyncPoint {
    pub end: LogEnd,
    /// The segment that holds the last entry, as far as that entry.
    pub last_segment: Option<Summary>,
    /// The producers that have written since the previous sync point.
    pub producers: ProducerChanges,
}

impl Log {
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Where a committed read ends: at the first offset of the oldest transaction whose marker is
    /// not yet durable and committed. That transaction may have begun below the log's start.
    pub fn last_stable(&self) -> Offset {
        let oldest = self.producers.unstable_transactions().next();
        oldest.map_or(Offset(u64::MAX), |(first, _)| first).min(self.high_watermark).max(self.start)
    }

    /// Raises the high watermark to `offset`, unless it is higher already. Call this after every
    /// sync too, since a sync may be all that the entries below the high watermark were waiting for.
    pub fn advance_high_watermark(&mut self, offset: Offset) {
        assert!(offset <= self.written.offset, "the high watermark cannot pass the log end");
        let committed = self.high_watermark.max(offset);
        self.high_watermark = committed;
        self.producers.release(committed.min(self.durable_end()));
        while let Some(mut point) = self.uncommitted.pop_front_if(|it| it.end.offset <= committed) {
            self.producers.settle(std::mem::take(&mut point.producers));
            self.settled = point;
            self.changed = true;
        }
    }

    /// Keeps `point`, which is now synced, until the high watermark reaches it.
    pub(super) fn await_commit(&mut self, mut point: SyncPoint) {
        let is_full = self.uncommitted.len() == MAX_UNCOMMITTED_SYNCS;
        if let Some(mut previous) = self.uncommitted.pop_back_if(|_| is_full) {
            previous.producers.extend(point.producers);
            point.producers = previous.producers;
        }
        self.uncommitted.push_back(point);
    }
}
