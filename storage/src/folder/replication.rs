//! The steps of replication that need more than one partition's lock: those that write the
//! checkpoint, use the journal or read files. The protocol itself is in [`crate::partition`].

use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Offset, Result};

use super::{Replica, Storage};
use crate::log::{Entry, EpochEnd};
use crate::partition::Role;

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
}

impl Replica {
    /// The entries that a follower whose log ends at `from` needs next from the leader of `epoch`,
    /// committed or not. They fill at most `max_bytes`, apart from the first and from the empty
    /// batches that stand for gaps.
    ///
    /// Entries cannot tell a follower of a tombstone or a marker that compaction has dropped. The
    /// caller has to rebuild a follower that may have missed one, or that is behind the start.
    pub fn read_for_follower(
        &self,
        epoch: u64,
        from: Offset,
        max_bytes: u64,
    ) -> Result<Vec<Entry>> {
        let (view, generation) = self.with_partition_in_background(|partition| {
            let log = partition.leader_log(epoch)?;
            Result::<_>::Ok((log.view(log.written_end()), partition.watermarks().generation))
        })?;
        let (start, end) = (view.start, view.end);
        if !(start..=end).contains(&from) {
            let why = format!(
                "a follower's log ends at offset {from}, and its leader has {start} to {end}"
            );
            return Err(ErrorKind::OffsetOutOfRange { requested: from, start, end }.because(why));
        }
        let entries = view.read(from, max_bytes);
        self.with_partition_in_background(|partition| {
            let entries = entries.map_err(|cause| partition.report_read(&cause, generation))?;
            // If the replica has stopped leading, other entries may have replaced the view's.
            Ok(partition.leader_log(epoch)?.fill_gaps(from, entries))
        })
    }
}
