//! The journal: one sync for small appends to any number of logs.
//!
//! The journal holds copies of entries that have been appended but are not synced in their segments. After
//! a crash the copies are written to the segments before any log is recovered, so recovery
//! need not know of the journal.
//!
//! There are two files. While one is written, the logs that the other has copies of are synced, and
//! that file is emptied. Each file has a segment's format, and begins filled with zeros, which
//! halves the cost of a small sync. A new salt empties a file, since no old entry passes its checksum then.
//!
//! | Record's key                                                     | Record's value |
//! |------------------------------------------------------------------|----------------|
//! | topic UUID, partition u32, base offset u64, salt u32, position u64 | The bytes      |

mod backlog;
mod membership;
mod redo;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use tidelog_protocol::Offset;
use tidelog_protocol::batch::Builder;

pub use backlog::Backlog;
pub use membership::JournalUse;
pub(super) use membership::Membership;
pub use redo::LeftoverJournal;

use super::format::{FILE_HEADER_LEN, FileHeader, HEAD_LEN, Salt, encode_head};

use super::{LogId, Store};
use crate::disk::{self, File, Result};

/// Zeros are synced in steps, so that a producer's sync never waits behind all of them.
const MIN_ZEROING_STEP: u64 = 256 << 10;
const MAX_ZEROING_STEPS: u64 = 16;

/// One of the journal's two files, and the logs that have written to it since it was last emptied.
pub struct JournalFile {
    store: Arc<Store>,
    file: Arc<dyn File>,
    capacity: u64,
    salt: Salt,
    len: u64,
    /// How far the file may still hold bytes from before it was last emptied.
    stale_to: u64,
    entries: u64,
    logs: BTreeSet<LogId>,
    /// Whether a write has failed. No later write to the file could be trusted.
    is_broken: bool,
}

fn path(store: &Store, number: usize) -> PathBuf {
    store.root().join(format!("journal-{number}"))
}

/// The file's size stands in place of a base offset, so that a file which has been cut is noticed.
fn header(salt: Salt, capacity: u64) -> [u8; FILE_HEADER_LEN] {
    FileHeader { log: LogId::JOURNAL, base_offset: Offset(capacity), salt }.encode()
}

/// Durably fills the file with zeros from its header up to `end`.
fn zero(file: &dyn File, end: u64) -> Result<()> {
    let step = MIN_ZEROING_STEP.max(end / MAX_ZEROING_STEPS);
    let zeros = vec![0; step.min(end) as usize];
    for at in (FILE_HEADER_LEN as u64..end).step_by(step as usize) {
        file.write(at, &[&zeros[..step.min(end - at) as usize]])?;
        file.sync()?;
    }
    Ok(())
}

impl JournalFile {
    /// Makes file 0 or 1, and replaces any earlier file with that number.
    pub fn create(store: &Arc<Store>, number: usize, capacity: u64) -> Result<JournalFile> {
        let (disk, path, salt) = (&store.env.disk, path(store, number), store.new_salt());
        disk.replace(&path, |file| {
            file.write(0, &[&header(salt, capacity)])?;
            zero(file, capacity)?;
            file.sync()
        })?;
        disk.sync_folder(disk::parent(&path))?;
        Ok(JournalFile::empty(store.clone(), disk.open(&path)?, capacity, salt))
    }

    fn empty(store: Arc<Store>, file: Arc<dyn File>, capacity: u64, salt: Salt) -> JournalFile {
        let (len, logs) = (FILE_HEADER_LEN as u64, BTreeSet::new());
        JournalFile {
            store,
            file,
            capacity,
            salt,
            len,
            stale_to: 0,
            entries: 0,
            logs,
            is_broken: false,
        }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Whether the file holds no byte of any record, not even one that no replay would find.
    pub fn is_blank(&self) -> bool {
        self.logs.is_empty() && self.stale_to == 0
    }

    /// The logs that have to be synced before the file may be emptied.
    pub fn logs(&self) -> &BTreeSet<LogId> {
        &self.logs
    }

    /// How many bytes of [`Backlog::cost`] one more write can take.
    pub fn room(&self) -> u64 {
        let taken = self.len + HEAD_LEN as u64;
        if self.is_broken { 0 } else { self.capacity.saturating_sub(taken) }
    }

    /// Makes the backlogs durable, with one write and one sync.
    pub fn write<'a>(
        &mut self,
        backlogs: impl Iterator<Item = (LogId, &'a Backlog)> + Clone,
    ) -> Result<()> {
        let cost: u64 = backlogs.clone().map(|(_, backlog)| backlog.cost()).sum();
        let mut records = Builder::with_capacity(HEAD_LEN + cost as usize);
        for (log, backlog) in backlogs {
            self.logs.insert(log);
            backlog.push_to(&mut records, log);
        }
        let (batch, position) = (records.into_batch(), self.len);
        let head = encode_head(&batch, self.salt, position, self.entries);
        (self.len, self.is_broken) = (position + (head.len() + batch.body.len()) as u64, true);
        self.file.write(position, &[&head, &batch.body])?;
        self.store.sync(&*self.file, &self.store.meters.journal_syncs)?;
        (self.entries, self.is_broken) = (self.entries + 1, false);
        Ok(())
    }

    /// Empties the file, whose logs must have been synced. The old bytes stay until they are written over.
    pub fn recycle(self) -> Result<JournalFile> {
        let JournalFile { store, file, capacity, len, stale_to, .. } = self;
        let salt = store.new_salt();
        file.write(0, &[&header(salt, capacity)])?;
        file.sync()?;
        let empty = JournalFile::empty(store, file, capacity, salt);
        Ok(JournalFile { stale_to: stale_to.max(len), ..empty })
    }

    /// Empties the file and lengthens it. The new part is not filled with zeros first, since only large
    /// writes reach it, and they gain little from that.
    pub fn grow(self, capacity: u64) -> Result<JournalFile> {
        // A file that is shorter than its header says would look like damage.
        self.file.truncate(capacity)?;
        self.file.sync()?;
        JournalFile { capacity, ..self }.recycle()
    }

    /// Empties the file and overwrites the old bytes with zeros, so that no record outlives its TTL here.
    pub fn wipe(self) -> Result<JournalFile> {
        // A new salt comes first, or half-wiped entries would look like damage.
        let recycled = self.recycle()?;
        zero(&*recycled.file, recycled.stale_to)?;

        Ok(JournalFile { stale_to: 0, ..recycled })
    }
}
