//! The steps of replication that need more than one partition's lock: those that write the
//! checkpoint, use the journal or read files. The protocol itself is in [`crate::partition`].

use std::ops::Range;
use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Offset, Result};

use super::stopping;
use super::{Replica, Storage};
use crate::log::{Entry, EpochEnd};
use crate::log::{LogOrigin, LogState};
use crate::partition::Partition;
use crate::partition::Role;

/// Where a log starts while it is being emptied. If a crash comes then, recovery finds all the old files
/// to be below the start, and deletes them. No leader's log reaches here, so it is then emptied again.
const PARKED: Offset = Offset(u64::MAX / 2);
/// A replica's role in a leader epoch.
pub struct Assignment<'a> {
    pub replica: &'a Replica,
    pub epoch: u64,
    pub role: Role,
}

impl Storage {
    /// Gives each replica its role, once one checkpoint has recorded all their new epochs. An
    /// assignment is ignored unless its epoch is later than the replica's. So no replica leads twice
    /// in one epoch, even across a restart.
    pub fn assign(&self, assignments: &[Assignment]) -> Result<()> {
        let mut writer = self.checkpoint_writer.lock();
        let is_later = |new: &&Assignment| new.epoch > new.replica.watermarks().epoch;
        let epochs = assignments.iter().filter(is_later).map(|new| (new.replica.id, new.epoch));
        writer.raise_epochs(epochs)?;
        for Assignment { replica, epoch, role } in assignments.iter().filter(is_later) {
            replica.with_partition(|partition| partition.assign(*epoch, *role));
        }
        Ok(())
    }

    /// Removes what a follower in `epoch` has and its leader lacks, going by the leader's `answer`.
    /// `Partition::following` then tells what the follower needs next.
    pub fn truncate(&self, replica: &Arc<Replica>, epoch: u64, answer: EpochEnd) -> Result<()> {
        if replica.with_partition(|partition| partition.find_divergence(epoch, answer))?.is_none() {
            return Ok(());
        }
        // A follower that has diverged takes no entries, so the journal gets no more of this log.
        self.drain_journal(replica)?;
        let _no_syncs = replica.hold_syncs();
        let mut writer = self.checkpoint_writer.lock();
        let begun =
            replica.with_partition(|partition| partition.begin_truncation(epoch, answer))?;
        let Some(truncation) = begun else { return Ok(()) };
        self.reopen(&mut writer, replica, || truncation.run())?;
        replica.with_partition(|partition| partition.check_serving())
    }

    /// Deletes all of a follower's entries, so that it can copy its leader's log from `origin` on.
    pub fn reset(&self, replica: &Arc<Replica>, origin: LogOrigin) -> Result<()> {
        let busy = || ErrorKind::Unavailable.because("a compaction has to end first");
        let _no_cleaning = self.cleaner.try_hold().ok_or_else(busy)?;
        self.drain_journal(replica)?;
        let _no_syncs = replica.hold_syncs();
        let mut writer = self.checkpoint_writer.lock();
        writer.lock.as_ref().ok_or_else(stopping)?;
        replica.with_partition(Partition::begin_reset)?;
        writer.pending.remove(&replica.id);
        replica.keys.discard();
        self.store.disown_segments(replica.id);

        let (disk, checkpoints) = (&self.store.env.disk, &mut writer.checkpoints);
        let parked = LogOrigin { offset: PARKED, ..LogOrigin::default() };
        let emptied = checkpoints
            .replace(replica.id, LogState::empty_at(parked))
            .and_then(|()| disk.remove(&self.store.folder(replica.id)))
            .and_then(|()| disk.sync_folder(&self.store.logs_folder()))
            .and_then(|()| checkpoints.replace(replica.id, LogState::empty_at(origin)));
        self.reopen(&mut writer, replica, || emptied)?;
        replica.with_partition(|partition| partition.check_serving())
    }
}

impl Replica {
    /// The entries that a follower whose log ends at `from` needs next from the leader of `epoch`,
    /// committed or not. They fill at most `max_bytes`, apart from the first and from the empty
    /// batches that stand for gaps.
    ///
    /// Entries cannot tell a follower of a tombstone or a marker that compaction has dropped. The
    /// caller has to rebuild a follower that may have missed one. It has to do the same if this fails
    /// because `from` is out of range: behind the start, past the end, or inside a batch.
    pub fn read_for_follower(
        &self,
        epoch: u64,
        from: Offset,
        max_bytes: u64,
    ) -> Result<Vec<Entry>> {
        let (offsets, entries) = self.read_as_leader(epoch, from, max_bytes)?;
        // The start may lie inside a batch, and a batch is copied whole unless it has no records.
        let fits = match entries.first().map(|it| it.head.batch) {
            Some(first) if first.base_offset <= from => {
                first.base_offset == from || first.count == 0
            }
            _ => (offsets.start..=offsets.end).contains(&from),
        };
        if !fits {
            let Range { start, end } = offsets;
            let why = format!(
                "a follower's log ends at offset {from}, and its leader has {start} to {end}"
            );
            return Err(ErrorKind::OffsetOutOfRange { requested: from, start, end }.because(why));
        }
        // If the replica has stopped leading, other entries may have replaced those that were read.
        self.with_partition_in_background(|it| Ok(it.leader_log(epoch)?.fill_gaps(from, entries)))
    }

    /// Where a follower that is rebuilt by the leader of `epoch` begins.
    pub fn origin_for_follower(&self, epoch: u64) -> Result<LogOrigin> {
        let (Range { start, .. }, entries) = self.read_as_leader(epoch, Offset(0), 1)?;
        let offset = entries.first().map_or(start, |first| first.head.batch.base_offset.min(start));
        self.with_partition_in_background(|partition| {
            Ok(LogOrigin {
                offset,
                producers: partition.leader_log(epoch)?.producers().before(offset),
            })
        })
    }

    /// The offsets that the log holds, and its entries at `from`, or at its start if that is later.
    fn read_as_leader(
        &self,
        epoch: u64,
        from: Offset,
        max_bytes: u64,
    ) -> Result<(Range<Offset>, Vec<Entry>)> {
        let (view, generation) = self.with_partition_in_background(|partition| {
            let log = partition.leader_log(epoch)?;
            Result::<_>::Ok((log.view(log.written_end()), partition.watermarks().generation))
        })?;
        let entries = view.read(from.clamp(view.start, view.end), max_bytes).map_err(|cause| {
            self.with_partition_in_background(|it| it.report_read(&cause, generation))
        })?;
        Ok((view.start..view.end, entries))
    }
}
