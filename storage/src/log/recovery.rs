//! Opening a log after a clean stop or a crash.
//!
//! The checkpoint describes the log up to some end, and recovery trusts it that far. Only the
//! *tail*, which is whatever the files hold past that end, is read.
//!
//! | Found                                                       | Meaning    | Action             |
//! |-------------------------------------------------------------|------------|--------------------|
//! | The journal was lost while the log used it                  | Damage     | Fail               |
//! | A listed segment is missing or too short                    | Damage     | Fail               |
//! | A sound file header that names another segment              | Damage     | Fail               |
//! | Sound entries that follow on from the end                   | The tail   | Rewrite and sync   |
//! | Bytes past a segment's end, where the next one begins       | Undone cut | Set them aside     |
//! | A break in the tail, and a later entry says it was synced   | Damage     | Fail               |
//! | A break in the tail, and none says so                       | Torn       | Set the rest aside |
//! | An unlisted segment below the end, or an unlisted rewrite   | Left over  | Delete             |
//!
//! Nothing is changed until all has been checked, and every change can be cut short and repeated.
//! The tail is written again before it is synced because an earlier sync may have failed, which
//! leaves pages that read back well but will never reach the disk. The part that a later entry says was
//! synced is spared that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidelog_protocol::{Offset, Timestamp};

use super::aside::{copy, move_aside, set_aside};
use super::format::{FILE_HEADER_LEN, FileHeader};
use super::journal::JournalUse;
use super::scan::{BULK_READ, Scanner, was_synced};
use super::summary::Summary;
use super::watermark::SyncPoint;
use super::{Log, LogId, LogState, Producers, QUARANTINE, REPAIRING, Segment, Store};
use crate::disk::{self, Disk, Error, File, Result, UNFINISHED};

/// A file that may hold entries past the checkpoint.
struct TailFile {
    path: PathBuf,
    len: u64,
    base: Offset,
    /// The part of the file that the checkpoint lists.
    listed: Option<Summary>,
    /// How many bytes of the file are known to be sound.
    sound: u64,
    /// Some of the places in the tail at which an entry ends, each with the log's number of entries there.
    ends: Vec<(u64, u64)>,
}

struct Recovery<'a> {
    disk: &'a dyn Disk,
    id: LogId,
    folder: PathBuf,
    now: Timestamp,
    /// The checkpoint's state, which grows as the tail is replayed.
    state: LogState,
    producers: Producers,
    tail: Vec<TailFile>,
    /// How many of the log's entries the tail shows to have been synced.
    synced_entries: u64,
    /// The rest of the folder's files, with their sizes.
    others: BTreeMap<String, u64>,
}

impl Log {
    /// Opens the log that the checkpoint describes as `state`, to be written in `epoch`.
    /// Everything that the log then holds is durable, and its high watermark is the checkpoint's end.
    pub fn open(store: &Arc<Store>, id: LogId, mut state: LogState, epoch: u64) -> Result<Log> {
        let (disk, folder) = (&*store.env.disk, store.folder(id));
        let others: BTreeMap<_, _> = disk.list(&folder)?.into_iter().collect();
        if let Some(cause) = quarantined(disk, &folder, &others)? {
            return Err(cause);
        }
        if state.journal == JournalUse::Lost {
            return Err(Error::Quarantined(format!(
                "the journal in {:?} was damaged or missing after a crash, and may have held its \
                 last acknowledged records",
                store.root()
            )));
        }
        let (checkpointed, last_segment) = (state.log_end, state.segments.last().copied());
        let producers = Producers::new(store, std::mem::take(&mut state.producers));
        let mut recovery = Recovery {
            disk,
            id,
            folder,
            now: store.clock.now(),
            state,
            producers,
            tail: Vec::new(),
            synced_entries: 0,
            others,
        };
        recovery.find_tail()?;
        recovery.replay_tail()?;
        let leftovers = recovery.find_leftovers()?;
        recovery.make_tail_durable()?;
        leftovers.iter().try_for_each(|path| disk.remove(path))?;

        let Recovery { state, mut producers, .. } = recovery;
        let LogState { start, mut log_end, compacted, may_grow, epochs, segments, .. } = state;
        let last_append = segments.last().map_or(log_end.append_time, |last| last.last_append);
        log_end.append_time = log_end.append_time.max(last_append);
        let replayed = (log_end != checkpointed).then(|| SyncPoint {
            end: log_end,
            last_segment: segments.last().copied(),
            producers: producers.begin_sync(),
        });
        let has_expired_segment = segments.first().is_some_and(|first| first.end <= start);
        let sealed = segments.into_iter().map(|summary| Segment::existing(store, id, summary));
        let mut log = Log {
            store: store.clone(),
            id,
            epoch: epoch.max(epochs.last()),
            epochs,
            producers,
            sealed: Arc::new(sealed.collect()),
            active: None,
            writer: Default::default(),
            written: log_end,
            synced: log_end,
            journalled: log_end.offset,
            high_watermark: checkpointed.offset,
            settled: SyncPoint { end: checkpointed, last_segment, ..Default::default() },
            uncommitted: replayed.into_iter().collect(),
            start,
            next_start: state.trimmed_to,
            compacted,
            replaced: Vec::new(),
            unsaved_indexes: Vec::new(),
            erased_to: state.erased_to,
            last_erased: None,
            changed: may_grow
                || state.journal == JournalUse::InUse
                || log_end != checkpointed
                || !leftovers.is_empty()
                || has_expired_segment,
        };
        log.order_append_times();
        Ok(log)
    }
}

impl Recovery<'_> {
    /// Checks the listed segments' sizes, and picks out the files that go past them.
    fn find_tail(&mut self) -> Result<()> {
        for segment in &self.state.segments {
            let name = segment.file_name();
            let path = self.folder.join(&name);
            let Some(len) = self.others.remove(&name) else { return Err(Error::Missing { path }) };
            if len > segment.len && !segment.rewritten {
                let (base, listed) = (segment.base, Some(*segment));
                self.tail.push(TailFile {
                    path,
                    len,
                    base,
                    listed,
                    sound: segment.len,
                    ends: Vec::new(),
                });
            } else if len != segment.len {
                let reason =
                    format!("it has {len} bytes, but had {} when it was synced", segment.len);
                return Err(Error::corrupt(&path, len.min(segment.len), reason));
            }
        }
        self.others.retain(|name, &mut len| match Summary::parse_file_name(name) {
            Some((base, false)) if base >= self.state.log_end.offset => {
                let path = self.folder.join(name);
                self.tail.push(TailFile {
                    path,
                    len,
                    base,
                    listed: None,
                    sound: 0,
                    ends: Vec::new(),
                });
                false
            }
            _ => true,
        });
        Ok(())
    }

    /// Replays entries up to the first break. Fails if the break is damage, and not the work of a
    /// crash.
    fn replay_tail(&mut self) -> Result<()> {
        for at in 0..self.tail.len() {
            let file = self.disk.open(&self.tail[at].path)?;
            let header = FileHeader::parse(file.path(), &file.read(0, FILE_HEADER_LEN)?);
            let replayed = match header {
                Err(error) if self.tail[at].listed.is_none() => Err(error),
                header => {
                    let summary = self.identify(&self.tail[at], header?)?;
                    self.replay_file(at, file, summary)
                }
            };
            let log_end = self.state.log_end;
            match replayed {
                // Nothing is missing. An earlier run cut these bytes off, and a power cut undid
                // that.
                Err(Error::Corrupt { .. })
                    if self.tail.get(at + 1).is_some_and(|next| next.base == log_end.offset) => {}
                Err(error @ Error::Corrupt { .. }) => {
                    for file in &self.tail[at..] {
                        if was_synced(&self.disk.open(&file.path)?, file.sound, log_end.entries)? {
                            return Err(error);
                        }
                    }
                    return Ok(());
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// The summary of `file` before its replay. Fails if its header names another segment, which no
    /// crash can cause.
    fn identify(&self, file: &TailFile, header: FileHeader) -> Result<Summary> {
        let summary = file.listed.unwrap_or(Summary::new(file.base, header.salt, false));
        if header != (FileHeader { log: self.id, base_offset: summary.base, salt: summary.salt }) {
            return Err(Error::corrupt(&file.path, 0, "it is another segment's file"));
        }
        Ok(summary)
    }

    fn replay_file(&mut self, at: usize, file: Arc<dyn File>, mut summary: Summary) -> Result<()> {
        let TailFile { path, len, sound, ends, .. } = &mut self.tail[at];
        let LogState { log_end, epochs, segments, compacted, .. } = &mut self.state;
        if summary.end < log_end.offset && !summary.is_empty() {
            // The checkpoint lists a later segment, so this one has no more entries.
            return Ok(());
        }
        if summary.end != log_end.offset {
            let reason = format!("the segment before it ends at offset {}", log_end.offset);
            return Err(Error::corrupt(path, 0, reason));
        }
        let mut scanner = Scanner::new(file, summary.salt, summary.len..*len, BULK_READ);
        while let Some(head) = scanner.peek()? {
            // An older epoch means that an earlier recovery removed this file, and a power cut
            // restored it.
            if head.stamp.index != log_end.entries
                || head.batch.base_offset != log_end.offset
                || head.stamp.epoch < epochs.last()
            {
                return Err(scanner.corrupt("an entry does not follow on from the one before"));
            }
            scanner.take(head)?;
            epochs.observe(head.stamp.epoch, log_end.offset);
            self.producers.observe(&head);
            log_end.advance(&head);
            // A leader sends an empty batch for a gap, which may be where it has purged a tombstone. It
            // tells how far it has purged too, but only a checkpoint records that.
            if head.batch.count == 0 && log_end.offset > compacted.purged_to {
                (compacted.purged_to, compacted.purged_at) = (log_end.offset, self.now);
            }
            summary.absorb(&head);
            segments.pop_if(|last| last.base == summary.base);
            segments.push(summary);
            *sound = summary.len;
            self.synced_entries = self.synced_entries.max(head.stamp.synced);
            // To keep the list short, the gaps between its places grow with the file, up to a bulk read.
            if ends
                .last()
                .is_none_or(|(last, _)| summary.len >= last + last.min(&(BULK_READ as u64)))
            {
                ends.push((summary.len, log_end.entries));
            }
        }
        Ok(())
    }

    /// The files that the log does not need. Files with names that Tidelog never gives are left
    /// alone.
    fn find_leftovers(&self) -> Result<Vec<PathBuf>> {
        let kept: BTreeSet<_> = self.state.segments.iter().map(Summary::file_name).collect();
        let mut leftovers = Vec::new();
        for name in self.others.keys() {
            let path = self.folder.join(name);
            let segment = Summary::parse_file_name(name).map(|(base, _)| base);
            if segment.is_some_and(|base: Offset| base >= self.state.log_end.offset) {
                let reason = "it holds offsets that the log does not reach";
                return Err(Error::corrupt(&path, 0, reason));
            }
            let stem = name.strip_suffix(Summary::INDEX_EXTENSION);
            let indexed = stem.map(|stem| stem.to_owned() + Summary::EXTENSION);
            let is_stale_index = indexed.is_some_and(|segment| {
                Summary::parse_file_name(&segment).is_some() && !kept.contains(&segment)
            });
            if segment.is_some() || is_stale_index || name.ends_with(UNFINISHED) {
                leftovers.push(path);
            }
        }
        Ok(leftovers)
    }

    /// Cuts off what is torn, and makes the rest durable.
    fn make_tail_durable(&self) -> Result<()> {
        for TailFile { path, len, listed, sound, ends, .. } in self.tail.iter().rev() {
            if *len == 0 {
                self.disk.remove(path)?;
            } else if *sound == 0 {
                move_aside(self.disk, path, *len)?;
            } else {
                let file = self.disk.open(path)?;
                if len > sound {
                    set_aside(self.disk, &*file, *sound..*len)?;
                    file.truncate(*sound)?;
                }
                let synced = ends.iter().rfind(|(_, entries)| *entries <= self.synced_entries);
                let from = synced.map_or(listed.map_or(0, |listed| listed.len), |(len, _)| *len);
                copy(&*file, from..*sound, &*file, from)?;
                file.sync()?;
            }
        }
        if !self.tail.is_empty() {
            self.disk.sync_folder(&self.folder)?;
            self.disk.sync_folder(disk::parent(&self.folder))?;
        }
        Ok(())
    }
}

/// Why the log whose folder holds these `files` waits for a repair, if it does.
pub(super) fn quarantined(
    disk: &dyn Disk,
    folder: &Path,
    files: &BTreeMap<String, u64>,
) -> Result<Option<Error>> {
    let why = if files.contains_key(REPAIRING) {
        format!("a repair of {folder:?} was cut short")
    } else if files.contains_key(QUARANTINE) {
        let text = disk.open(&folder.join(QUARANTINE))?.read(0, 4096)?;
        String::from_utf8_lossy(&text).replace(char::is_control, " ")
    } else {
        return Ok(None);
    };
    Ok(Some(Error::Quarantined(why)))
}
