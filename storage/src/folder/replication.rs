//! The steps of replication that need more than one partition's lock: those that write the
//! checkpoint, use the journal or read files. The protocol itself is in [`crate::partition`].

use std::ops::Range;
use std::sync::Arc;

use tidelog_protocol::{Error, ErrorKind, Offset, Result};

use super::{Replica, Storage, stopping};
use crate::disk;
use crate::log::{Entry, EpochEnd, LogId, LogOrigin, LogState, Summary};
use crate::partition::{Partition, Role};

/// Where a log starts while it is being emptied. If a crash comes then, recovery finds all the old files
/// to be below the start, and deletes them. No leader's log reaches here, so it is then emptied again.
const PARKED: Offset = Offset(u64::MAX / 2);
/// Ends the name of a damaged replica's segment, while a new copy is being made.
const OLD: &str = ".old";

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
        let _no_cleaning = replica.cleaning.try_lock().ok_or_else(cleaner_is_busy)?;
        self.drain_journal(replica)?;
        self.empty(replica, origin)
    }

    /// Empties a damaged replica, so that it can follow again. Its segments stay in its folder under other
    /// names, until [`Storage::remove_old_segments`]. The journal never writes to a file of such a name.
    pub fn set_damage_aside(&self, replica: &Arc<Replica>) -> Result<()> {
        let _no_cleaning = replica.cleaning.try_lock().ok_or_else(cleaner_is_busy)?;
        let (disk, folder) = (&self.store.env.disk, self.store.folder(replica.id));
        let rename_all = || {
            let names = disk.list(&folder)?.into_iter().map(|(name, _)| name);
            for name in names.filter(|name| Summary::parse_file_name(name).is_some()) {
                disk.rename(&folder.join(&name), &folder.join(name + OLD))?;
            }
            Ok(())
        };
        rename_all().map_err(unavailable)?;
        self.empty(replica, LogOrigin::default())
    }

    /// Deletes the segments that were set aside because of damage. Returns true if there were any.
    pub fn remove_old_segments(&self, log: LogId) -> Result<bool> {
        let remove = || {
            let names = self.store.env.disk.list(&self.store.folder(log))?;
            let has_any = names.iter().any(|(name, _)| name.ends_with(OLD));
            if has_any {
                self.remove_files(log, |name| name.ends_with(OLD))?;
            }
            Ok(has_any)
        };
        remove().map_err(unavailable)
    }

    fn empty(&self, replica: &Arc<Replica>, origin: LogOrigin) -> Result<()> {
        let _no_syncs = replica.hold_syncs();
        let mut writer = self.checkpoint_writer.lock();
        writer.lock.as_ref().ok_or_else(stopping)?;
        replica.with_partition(Partition::begin_reset)?;
        writer.pending.remove(&replica.id);
        replica.keys.discard();
        self.store.disown_segments(replica.id);

        let checkpoints = &mut writer.checkpoints;
        let parked = LogOrigin { offset: PARKED, ..LogOrigin::default() };
        let emptied = checkpoints
            .replace(replica.id, LogState::empty_at(parked))
            .and_then(|()| self.remove_files(replica.id, |name| !name.ends_with(OLD)))
            .and_then(|()| checkpoints.replace(replica.id, LogState::empty_at(origin)));
        self.reopen(&mut writer, replica, || emptied)?;
        replica.with_partition(|partition| partition.check_serving())
    }

    /// Durably removes the chosen files of a log.
    fn remove_files(&self, log: LogId, is_chosen: fn(&str) -> bool) -> disk::Result<()> {
        let (disk, folder) = (&self.store.env.disk, self.store.folder(log));
        let names = disk.list(&folder)?.into_iter().map(|(name, _)| name);
        names.filter(|name| is_chosen(name)).try_for_each(|it| disk.remove(&folder.join(it)))?;
        match disk.sync_folder(&folder) {
            // A log that has never been written has no folder.
            Err(error) if error.is_not_found() => Ok(()),
            synced => synced,
        }
    }
}

fn cleaner_is_busy() -> Error {
    ErrorKind::Unavailable.because("a compaction has to end first")
}

fn unavailable(cause: disk::Error) -> Error {
    ErrorKind::Unavailable.because(cause.to_string())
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
            Result::<_>::Ok((
                log.view(log.written_end()).stamped(),
                partition.watermarks().generation,
            ))
        })?;
        let from = from.clamp(view.start, view.end);
        let cached = self.tail.read(from..view.end, epoch, self.expiry_time(), max_bytes);
        let entries = cached.map_or_else(|| view.read(from, max_bytes), Ok).map_err(|cause| {
            self.with_partition_in_background(|it| it.report_read(&cause, generation))
        })?;
        self.tail
            .note_reader(entries.last().map_or(from, |it| it.head.batch.end_offset()), view.end);
        Ok((view.start..view.end, entries))
    }
}
