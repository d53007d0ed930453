//! Writing the journal's copies to the segments again. This can be interrupted and repeated.
//!
//! | The segment                    | Because                          | Its bytes are |
//! |--------------------------------|----------------------------------|---------------|
//! | Is there, with the same salt   |                                  | Written again |
//! | Is missing, or has another     | Expiry, compaction or deletion   | Passed over   |
//!
//! If a segment is missing and should not be, recovery reports that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::Offset;

use super::backlog::Place;
use super::{JournalFile, path};
use crate::disk::{Error, File, Result, UNFINISHED};
use crate::log::aside::copy_aside;
use crate::log::format::{FILE_HEADER_LEN, FileHeader, MAGIC, Salt};
use crate::log::scan::{BULK_READ, Scanner, was_synced};
use crate::log::{LogId, Store, Summary};

/// The writes to repeat, as positions and bytes, for each log, segment base offset and salt.
type Writes = BTreeMap<(LogId, Offset, u32), Vec<(u64, Bytes)>>;

/// What the journal of a run that did not stop cleanly holds.
pub struct LeftoverJournal {
    store: Arc<Store>,
    writes: Writes,
    files: Vec<Arc<dyn File>>,
    /// If this is set, the logs that used the journal may have lost acknowledged records.
    pub damage: Option<Error>,
}

impl LeftoverJournal {
    /// Reads the journal, and changes nothing. A missing file is damage if the journal `was_in_use`.
    pub fn find(store: &Arc<Store>, was_in_use: bool) -> Result<LeftoverJournal> {
        let (writes, files, damage) = Default::default();
        let mut journal = LeftoverJournal { store: store.clone(), writes, files, damage };
        for number in 0..2 {
            let Some(file) = store.env.disk.open_if_present(&path(store, number))? else {
                if was_in_use {
                    journal.damage = Some(Error::Missing { path: path(store, number) });
                }
                continue;
            };
            match journal.read(&file) {
                Err(damage @ Error::Corrupt { .. }) => journal.damage = Some(damage),
                outcome => outcome?,
            }
            journal.files.push(file);
        }
        Ok(journal)
    }

    fn read(&mut self, file: &Arc<dyn File>) -> Result<()> {
        let (head, size) = (file.read(0, FILE_HEADER_LEN)?, file.size()?);
        match FileHeader::parse(file.path(), &head) {
            Ok(header) if header.log != LogId::JOURNAL => {
                return Err(Error::corrupt(file.path(), 0, "it is not a journal"));
            }
            Ok(header) if size < header.base_offset.0 => {
                self.damage = Some(Error::corrupt(file.path(), size, "it is cut short"));
            }
            Ok(_) => {}
            Err(newer @ Error::NewerFormat { .. }) => return Err(newer),
            // A broken header alone loses nothing, since either copy of the salt finds the entries.
            // An interrupted wipe can leave one too.
            Err(_) if head.starts_with(MAGIC) && head.len() == FILE_HEADER_LEN => {}
            Err(damage) => self.damage = Some(damage),
        }
        let (range, mut furthest) = (FILE_HEADER_LEN as u64..size, (0, FILE_HEADER_LEN as u64));
        let salts = FileHeader::possible_salts(&head);
        let scan = |salt: &Salt| Scanner::new(file.clone(), *salt, range.clone(), BULK_READ);
        for mut scanner in salts.iter().map(scan) {
            furthest = furthest.max(read_sound(&mut scanner, &mut self.writes)?);
        }
        let (entries, position) = furthest;
        if was_synced(file, position, entries)? {
            self.damage =
                Some(Error::corrupt(file.path(), position, "an entry fails its checksum"));
            salts.iter().try_for_each(|salt| read_past_breaks(scan(salt), &mut self.writes))?;
        }
        Ok(())
    }

    /// Copies the journal's files aside before they are removed, and returns the copies' paths.
    pub fn keep_damaged(&self) -> Result<Vec<PathBuf>> {
        let disk = &*self.store.env.disk;
        let keep = |file: &Arc<dyn File>| copy_aside(disk, &**file, 0..file.size()?, "damaged");
        self.files.iter().map(keep).collect()
    }

    /// Writes every sound copy to its segment, and syncs the segments.
    pub fn redo(&self) -> Result<()> {
        redo(&self.store, &self.writes)
    }

    /// Removes the journal, once it is of no more use.
    pub fn remove(store: &Store) -> Result<()> {
        let (disk, mut has_removed) = (&store.env.disk, false);
        for (name, _) in disk.list(store.root())? {
            let whole = store.root().join(name.strip_suffix(UNFINISHED).unwrap_or(&name));
            if (0..2).any(|number| path(store, number) == whole) {
                disk.remove(&store.root().join(name))?;
                has_removed = true;
            }
        }
        if has_removed { disk.sync_folder(store.root()) } else { Ok(()) }
    }
}

impl JournalFile {
    /// Writes this file's copies of `log` to its segments and syncs them, for a log whose own sync
    /// has failed.
    pub fn redo(&self, log: LogId) -> Result<()> {
        if !self.logs.contains(&log) {
            return Ok(());
        }
        let (range, mut writes) = (FILE_HEADER_LEN as u64..self.len, Writes::new());
        let mut scanner = Scanner::new(self.file.clone(), self.salt, range, BULK_READ);
        if read_sound(&mut scanner, &mut writes)?.0 < self.entries {
            return Err(scanner.corrupt("an entry fails its checksum"));
        }
        writes.retain(|(id, ..), _| *id == log);
        redo(&self.store, &writes)
    }
}

/// Reads entries up to the first break. Returns how many there were, and the position of the break.
fn read_sound(scanner: &mut Scanner, writes: &mut Writes) -> Result<(u64, u64)> {
    for entries in 0.. {
        let entry = match scanner.next_entry() {
            Ok(Some(entry)) => entry,
            Ok(None) | Err(Error::Corrupt { .. }) => return Ok((entries, scanner.position())),
            Err(error) => return Err(error),
        };
        let records = entry.batch().unpack(0).map_err(|why| scanner.corrupt(why))?;
        for record in records.iter() {
            let record = record.map_err(|why| scanner.corrupt(why))?;
            let parsed = record.key.and_then(Place::parse).zip(record.value);
            let ((log, Place { base, salt, position }), bytes) =
                parsed.ok_or_else(|| scanner.corrupt("a record makes no sense"))?;
            let bytes = records.bytes().slice_ref(bytes);
            writes.entry((log, base, salt.0)).or_default().push((position, bytes));
        }
    }
    unreachable!("a file ends")
}

/// Reads every sound entry that is left, whatever lies between them.
fn read_past_breaks(mut scanner: Scanner, writes: &mut Writes) -> Result<()> {
    while let Some(head) = scanner.find_sound()? {
        if read_sound(&mut scanner, writes)?.0 == 0 {
            scanner.skip(&head);
        }
    }
    Ok(())
}

fn redo(store: &Store, writes: &Writes) -> Result<()> {
    for (&(log, base, salt), writes) in writes {
        let path = store.folder(log).join(Summary::new(base, Salt(salt), false).file_name());
        let Some(file) = store.env.disk.open_if_present(&path)? else { continue };
        if FileHeader::possible_salts(&file.read(0, FILE_HEADER_LEN)?).contains(&Salt(salt)) {
            for run in writes.chunk_by(|(at, bytes), (next, _)| at + bytes.len() as u64 == *next) {
                file.write(run[0].0, &Vec::from_iter(run.iter().map(|(_, bytes)| &bytes[..])))?;
            }
            file.sync()?;
        }
    }
    Ok(())
}
