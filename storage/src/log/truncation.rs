//! Removing the tail that a follower has and its leader does not, as KIP-101 and KIP-279 specify.
//!
//! The follower names the epoch of its last entry. The leader answers with its own latest epoch that
//! is no later, and with the offset at which that ends. The follower removes whatever lies past that
//! end, or past its own end of that epoch. If its last entry is then from an earlier epoch still, it
//! asks again.
//!
//! A truncation only shortens files, and then the log is opened again. The checkpoint never reaches
//! past the high watermark, so it needs no change, and recovery rebuilds the producers, epochs and
//! segments from it. Files are removed from the newest back, each durably, so a crash at any step
//! leaves a prefix of the log. The follower then asks again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_protocol::Offset;

use super::view::scan_from;
use super::{Log, LogId, LogState, Segment, Store};
use crate::disk::{self, Result};

/// A leader's answer to a follower that asks where an epoch ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochEnd {
    /// The epoch that the follower named.
    pub requested: u64,
    /// The leader's latest epoch that has entries and is no later than `requested`. If the leader
    /// remembers none, this is `requested`, as in Kafka.
    pub epoch: u64,
    /// The leader's first offset from a later epoch, or else its log end offset.
    pub end: Offset,
}

/// The file operations that shorten a log. They need no lock.
pub struct Truncation {
    store: Arc<Store>,
    id: LogId,
    offset: Offset,
    /// The segments that have anything at or past `offset`, oldest first.
    segments: Vec<Segment>,
}

impl Log {
    /// The epoch of the last entry, or 0 if the log has never had one.
    pub fn last_entry_epoch(&self) -> u64 {
        self.epochs.last()
    }

    /// Where the entries of the epoch `requested`, and of all earlier ones, end in this log.
    pub fn end_of_epoch(&self, requested: u64) -> EpochEnd {
        let end = self.epochs.end_of(requested).unwrap_or(self.written.offset);
        EpochEnd { requested, epoch: self.epochs.latest_up_to(requested).unwrap_or(requested), end }
    }

    /// Where a reader goes on after it has read up to `offset` in `epoch`. That is `offset`, unless
    /// the log has since lost some of the entries below it.
    pub fn truncate_to_epoch(&self, offset: Offset, epoch: u64) -> Offset {
        if epoch >= self.epoch { offset } else { offset.min(self.end_of_epoch(epoch).end) }
    }

    /// The work that removes the entries from the one that holds `offset` on. A leader that has forgotten
    /// its oldest epochs can name an offset inside an entry. The log must take no more writes, and must be
    /// opened again afterwards.
    pub fn plan_truncation(&self, offset: Offset) -> Truncation {
        assert!(offset >= self.high_watermark, "committed entries cannot be truncated");
        let affected = |segment: &&Segment| segment.end > offset || segment.base >= offset;
        let segments = self.sealed.iter().chain(&self.active).filter(affected).cloned().collect();
        Truncation { store: self.store.clone(), id: self.id, offset, segments }
    }

    /// Like [`Log::open`], for a log that may have been in the middle of a truncation. What that had
    /// removed is made durable first. Otherwise a power cut could bring it back behind new entries.
    pub fn open_replicated(
        store: &Arc<Store>,
        id: LogId,
        checkpoint: LogState,
        epoch: u64,
    ) -> Result<Log> {
        let (disk, folder) = (&store.env.disk, store.folder(id));
        if checkpoint.may_grow {
            // Recovery syncs the other files, since they hold entries past the checkpoint.
            let last = checkpoint.segments.last().map(|last| folder.join(last.file_name()));
            let synced = last.map_or(Ok(()), |path| disk.open(&path)?.sync());
            match synced.and_then(|()| disk.sync_folder(&folder)) {
                // Recovery reports a missing file as damage.
                Err(error) if error.is_not_found() => {}
                outcome => outcome?,
            }
        }
        Log::open(store, id, checkpoint, epoch)
    }
}

impl Truncation {
    /// The journal must hold no copy of the log's entries, or its replay would restore them.
    pub fn run(self) -> disk::Result<()> {
        let (disk, folder) = (&self.store.env.disk, self.store.folder(self.id));
        for segment in self.segments.iter().rev() {
            let cut_at = match segment.base >= self.offset {
                true => segment.entries().start,
                false => {
                    let mut scanner = scan_from(segment, self.offset)?;
                    scanner.find(|head| head.batch.end_offset() > self.offset)?;
                    scanner.position()
                }
            };
            if cut_at == segment.entries().start {
                disk.remove(&folder.join(segment.file_name()))?;
                disk.sync_folder(&folder)?;
            } else {
                let file = segment.file()?;
                file.truncate(cut_at)?;
                file.sync()?;
            }
        }
        Ok(())
    }
}
