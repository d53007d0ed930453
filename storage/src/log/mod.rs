//! An append-only log in segment files.
//!
//! A log is a sequence of entries, each of which is one batch of records or one transaction marker.
//! These offsets divide it:
//!
//! | Offset            | The entries below it                                           |
//! |-------------------|----------------------------------------------------------------|
//! | Start             | Have expired or been trimmed                                   |
//! | Settled end       | Are synced and committed, and so may be in the checkpoint      |
//! | Synced end        | Are synced in the log's own segments                           |
//! | Durable end       | Survive a power cut, in the segments or in the journal         |
//! | High watermark    | Are committed, so readers see them and they are never replaced |
//! | Log end (written) | Have been written                                              |
//!
//! A [`Log`] has one writer. Work that waits for the disk is handed out as a value, done without
//! the log, and handed back, so appends go on meanwhile:
//!
//! | Work       | Handed out by            | Handed back to           |
//! |------------|--------------------------|--------------------------|
//! | Reading    | [`Log::view`]            |                          |
//! | Syncing    | [`Log::begin_sync`]      | [`Log::finish_sync`]     |
//! | Journal    | [`Log::begin_journal`]   | [`Log::finish_journal`]  |
//! | Checkpoint | [`Log::settled_state`]   | [`Log::checkpointed`]    |
//! | Cleaning   | [`Log::plan_cleaning`]   | [`Log::install`]         |
//! | Truncation | [`Log::plan_truncation`] | [`Log::open_replicated`] |
//!
//! The checkpoint says which files make up the log. A file that it lists is deleted only after a
//! checkpoint without that file is durable, which makes expiry, trim and compaction atomic.

mod aborts;
mod append;
mod append_times;
mod aside;
mod buffered_file;
mod checkpoint;
mod cleaner;
mod clock;
mod count;
mod epochs;
mod format;
#[cfg(any(test, feature = "simulation"))]
pub mod fuzz;
mod image;
mod index;
pub mod journal;
mod key_run;
mod keys;
mod producers;
mod read_cache;
mod reaper;
mod recovery;
mod repair;
mod replication;
mod retention;
mod scan;
mod segment;
mod store;
mod summary;
mod tally;
#[cfg(test)]
mod tests;
mod trim;
mod truncation;
mod unpack;
mod view;
mod watermark;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use bytes::Buf;
use serde::{Deserialize, Serialize};
use tidelog_protocol::{Offset, Timestamp};
use uuid::Uuid;

pub use aborts::Aborts;
pub use append::{AppendError, FlushJob, SyncJob, TransactionOutcome};
pub use checkpoint::{Checkpoints, LogState};
pub use cleaner::{Cleaning, Compacted, Swap};
pub use clock::GuardedClock;
pub use format::Head;
pub use image::{Image, ImageFile};
pub use key_run::{KeyRun, PAIRS_IN_BLOCK, RunHeader};
pub use keys::{KeyedRecord, MAX_GATHERED};
pub use producers::{MAX_IN_FLIGHT, ProducerState, Producers, StoredBatch};
pub use repair::Verification;
pub use replication::{LogBase, LogOrigin};
pub use retention::expiry_cutoff;
pub use scan::Entry;
pub use segment::Segment;
pub use store::{Store, StoreLimits};
pub use summary::Summary;
pub use truncation::{EpochEnd, Truncation};
pub use view::{View, affordable};

use crate::disk;
use append::Writer;
use epochs::Epochs;
use journal::JournalUse;
use watermark::SyncPoint;

/// The file whose presence keeps a log out of service.
const QUARANTINE: &str = "damaged";
/// The file that keeps a log out of service while a repair is under way. It names the segment files
/// that the repair began with.
const REPAIRING: &str = "repairing";

/// Names a log for ever: a topic made again under an old name has another UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub topic: Uuid,
    pub partition: u32,
}

impl LogId {
    const CHECKPOINTS: LogId = LogId::internal(0);
    const JOURNAL: LogId = LogId::internal(u32::MAX);
    pub const CATALOG: LogId = LogId::internal(1);
    pub const BOOKMARKS: LogId = LogId::internal(2);
    pub const TRANSACTIONS: LogId = LogId::internal(3);
    pub const ACCOUNTS: LogId = LogId::internal(4);
    pub const QUEUES: LogId = LogId::internal(5);

    /// The id as it is stored in a record's key.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.topic.as_bytes()[..], &self.partition.to_be_bytes()].concat()
    }

    /// Reads what [`LogId::to_bytes`] wrote from the front of `key`.
    pub fn take_from(key: &mut &[u8]) -> Option<LogId> {
        let topic = Uuid::from_u128(key.try_get_u128().ok()?);
        Some(LogId { topic, partition: key.try_get_u32().ok()? })
    }

    /// The log whose folder has this name.
    pub fn named(folder: &str) -> Option<LogId> {
        let of_topic = || {
            let (topic, partition) = folder.rsplit_once('-')?;
            Some(LogId { topic: topic.parse().ok()?, partition: partition.parse().ok()? })
        };
        let internal =
            [LogId::CATALOG, LogId::BOOKMARKS, LogId::TRANSACTIONS, LogId::ACCOUNTS, LogId::QUEUES];
        internal.into_iter().chain(of_topic()).find(|id| id.to_string() == folder)
    }

    pub fn is_internal(self) -> bool {
        self.topic.is_nil()
    }

    /// No topic has the nil UUID.
    const fn internal(partition: u32) -> LogId {
        LogId { topic: Uuid::nil(), partition }
    }
}

/// The name of the log's folder.
impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            LogId::CATALOG => f.write_str("catalog"),
            LogId::BOOKMARKS => f.write_str("bookmarks"),
            LogId::TRANSACTIONS => f.write_str("transactions"),
            LogId::ACCOUNTS => f.write_str("accounts"),
            LogId::QUEUES => f.write_str("queues"),
            LogId { topic, partition } => write!(f, "{topic}-{partition}"),
        }
    }
}

/// The end of a log at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct LogEnd {
    offset: Offset,
    /// How many entries have ever been appended.
    entries: u64,
    append_time: Timestamp,
}

pub struct Log {
    store: Arc<Store>,
    id: LogId,
    /// The present leader epoch. The log may have no entry from it yet.
    epoch: u64,
    epochs: Epochs,
    producers: Producers,

    sealed: Arc<Vec<Segment>>,
    /// The segment that takes appends. The first append after a seal makes it, so an empty log has
    /// no file.
    active: Option<Segment>,
    writer: Writer,
    written: LogEnd,
    /// How far the segments are synced.
    synced: LogEnd,
    /// The end of what the journal has made durable.
    journalled: Offset,
    high_watermark: Offset,
    /// The last sync that the high watermark has reached.
    settled: SyncPoint,
    /// The later syncs, oldest first.
    uncommitted: VecDeque<SyncPoint>,

    start: Offset,
    /// What the start becomes with the next checkpoint.
    next_start: Offset,
    compacted: Compacted,
    /// The offset below which the cleaner has erased the trimmed records of the oldest segment.
    erased_to: Offset,
    /// When the cleaner last did so, if that was in this run.
    last_erased: Option<Timestamp>,
    /// Segments that the cleaner replaced, and that a checkpoint may still list.
    replaced: Vec<Segment>,
    unsaved_indexes: Vec<Segment>,
    /// Whether [`Log::settled_state`] may differ from what the checkpoint has.
    changed: bool,
}

impl Log {
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Goes over to a later leader epoch.
    pub fn begin_epoch(&mut self, epoch: u64) {
        assert!(epoch > self.epoch, "a leader epoch is never used twice");
        self.epoch = epoch;
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// The log end offset.
    pub fn written_end(&self) -> Offset {
        self.written.offset
    }

    /// The end of what a power cut cannot take.
    pub fn durable_end(&self) -> Offset {
        self.synced.offset.max(self.journalled)
    }

    /// The end of what is synced in the log's own segments.
    pub fn synced_end(&self) -> Offset {
        self.synced.offset
    }

    /// The end of what neither a power cut nor a truncation can take from the segments.
    fn settled_end(&self) -> Offset {
        self.settled.end.offset
    }

    pub fn compacted(&self) -> Compacted {
        self.compacted
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> + Clone {
        self.sealed.iter().chain(self.active.iter().filter(|active| !active.is_empty()))
    }

    /// The idempotent producers, as of the log end offset.
    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    /// Forgets the producers that have not written since `cutoff`.
    pub fn forget_producers(&mut self, cutoff: Timestamp) {
        self.changed |= self.producers.forget_silent(cutoff, self.settled_end());
    }

    pub fn quarantine(&self, cause: &disk::Error) -> disk::Result<()> {
        self.store.quarantine(self.id, cause)
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.changed
    }

    /// What the next checkpoint should say of this log, which covers only its settled part. The
    /// state lists only the producers that have changed, so every state must reach the checkpoint.
    pub fn settled_state(&mut self) -> LogState {
        self.changed = false;
        let (end, producers) = (self.settled_end(), self.producers.take_changes());
        assert!(end <= self.synced.offset.min(self.high_watermark), "an unsettled end is recorded");
        let start = self.start.max(self.next_start).min(end);
        let journal = self.next_journal_use();
        let settled_part = |segment: &Segment| match self.settled.last_segment {
            _ if segment.end <= end => Some(**segment),
            Some(part) if segment.base == part.base => {
                Some(part.no_later_than(segment.last_append))
            }
            _ => None,
        };
        let is_needed = |segment: &&Segment| {
            segment.end > start || self.active.as_ref().is_some_and(|active| active.is(segment))
        };
        LogState {
            start,
            log_end: self.settled.end,
            may_grow: self.active.is_some() || self.written.offset != end,
            compacted: self.compacted,
            trimmed_to: self.next_start.min(start),
            erased_to: self.erased_to.min(start),
            journal,
            epochs: self.epochs.between(start, end),
            producers,
            segments: self.segments().filter(is_needed).filter_map(settled_part).collect(),
        }
    }

    /// Acts on a state that is now in the checkpoint. Returns the segments that are no longer
    /// needed: dropping them deletes their files, which can be slow.
    #[must_use]
    pub fn checkpointed(&mut self, state: &LogState) -> Vec<Segment> {
        self.start = self.start.max(state.start);
        self.writer.membership.is_granted = state.journal == JournalUse::InUse;
        let is_unlisted = |segment: &Segment| {
            let listed = state.segments.binary_search_by_key(&segment.base, |listed| listed.base);
            !listed.is_ok_and(|at| state.segments[at].salt == segment.salt)
        };
        // Recovery still needs a replaced segment that holds entries past the checkpoint.
        let is_superseded = |old: &mut Segment| old.end <= state.log_end.offset && is_unlisted(old);
        let mut unneeded: Vec<_> = self.replaced.extract_if(.., is_superseded).collect();
        let expired =
            self.sealed.iter().take_while(|old| old.end <= state.start && is_unlisted(old));
        if let count @ 1.. = expired.count() {
            unneeded.extend(Arc::make_mut(&mut self.sealed).drain(..count));
        }
        unneeded.iter().for_each(Segment::retire);
        unneeded
    }

    /// Segments that were sealed since the last call, whose indexes should now be saved.
    pub fn take_unsaved_indexes(&mut self) -> Vec<Segment> {
        std::mem::take(&mut self.unsaved_indexes)
    }
}
