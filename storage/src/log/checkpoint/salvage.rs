//! Reading what is sound in a damaged checkpoint, and writing a repaired one.

use std::sync::Arc;

use super::{Checkpoints, LogState, SNAPSHOT_ENTRIES};
use crate::disk::{Error, File, Result};
use crate::log::aside::copy_aside;
use crate::log::format::{FILE_HEADER_LEN, FileHeader, Salt};
use crate::log::scan::{BULK_READ, Scanner};
use crate::log::{LogId, Store};

impl Checkpoints {
    /// Reads every sound entry of the file. The flag is true if the damaged entries held nothing
    /// that the sound ones lack.
    pub fn salvage(store: &Arc<Store>) -> Result<(Checkpoints, bool)> {
        let mut this = Checkpoints::empty(store);
        let Some(file) = store.env.disk.open_if_present(&this.path())? else {
            return Ok((this, false));
        };
        let head = file.read(0, FILE_HEADER_LEN)?;
        let is_foreign =
            FileHeader::parse(file.path(), &head).is_ok_and(|it| it.log != LogId::CHECKPOINTS);
        let mut is_whole = false;
        for salt in FileHeader::possible_salts(&head).into_iter().filter(|_| !is_foreign) {
            is_whole |= this.apply_sound(&file, salt)?;
        }
        Ok((this, is_whole))
    }

    fn apply_sound(&mut self, file: &Arc<dyn File>, salt: Salt) -> Result<bool> {
        let mut scanner =
            Scanner::new(file.clone(), salt, FILE_HEADER_LEN as u64..file.size()?, BULK_READ);
        let mut applied = Vec::new();
        while let Some(head) = scanner.find_sound()? {
            match scanner.take(head) {
                Ok(entry) => {
                    applied.extend(self.apply_entry(&entry).ok().map(|()| head.stamp.index))
                }
                Err(Error::Corrupt { .. }) => scanner.skip(&head),
                Err(error) => return Err(error),
            }
        }
        // Only the snapshot's second copy shows that the file was not cut short.
        let (snapshots, later) =
            applied.split_at(applied.partition_point(|it| *it < SNAPSHOT_ENTRIES));
        let is_unbroken = later.iter().copied().eq((SNAPSHOT_ENTRIES..).take(later.len()));
        Ok(!snapshots.is_empty() && is_unbroken && applied.last() >= Some(&(SNAPSHOT_ENTRIES - 1)))
    }

    /// Copies the file, if there is one, before a repair replaces it.
    pub fn keep_damaged(&self) -> Result<Option<std::path::PathBuf>> {
        let disk = &*self.store.env.disk;
        let Some(file) = disk.open_if_present(&self.path())? else { return Ok(None) };
        copy_aside(disk, &*file, 0..file.size()?, "damaged").map(Some)
    }

    /// Forgets every other log, as of the next [`Checkpoints::rewrite`].
    pub fn retain(&mut self, is_kept: impl Fn(&LogId) -> bool) {
        self.logs.retain(|log, _| is_kept(log));
        self.own_epochs.retain(|log, _| is_kept(log));
    }

    /// Makes the next run begin in a later epoch than `epoch`, as of the next [`Checkpoints::rewrite`].
    pub fn skip_past_epoch(&mut self, epoch: u64) {
        (self.base_epoch, self.stopped) = (self.base_epoch.max(epoch), false);
    }

    /// Puts `state` in place of all that is known of a log, as of the next [`Checkpoints::rewrite`].
    /// The next run begins a new epoch.
    pub fn overrule(&mut self, log: LogId, state: LogState) {
        self.skip_past_epoch(state.epochs.last());
        self.logs.insert(log, state);
    }
}
