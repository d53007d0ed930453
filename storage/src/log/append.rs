//! Appending to a log, and syncing it.
//!
//! An entry is written in two steps. The leader *stamps* a batch with its offsets, append time and
//! epoch. Then each replica, the leader included, *appends* the stamped batch to its active segment.
//!
//! An append never waits for a sync, not even to begin a new segment. A sync covers every file
//! and folder that was touched before it began, so what is durable is always an unbroken prefix.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_config::TopicSettings;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Offset, Timestamp};

use super::buffered_file::BufferedFile;
use super::format::{Head, Marker, Stamp};
use super::journal::{Backlog, Membership};
use super::retention::SegmentLimits;
use super::tally::Share;
use super::watermark::SyncPoint;
use super::{Log, LogEnd, Segment, Store};
use crate::disk::{self, Error, File, Result};

#[derive(Debug)]
pub enum AppendError {
    /// The log is as it was.
    Refused(Error),
    /// Nothing was stored, but the file could not be put back: the log must be recovered.
    Broken(Error),
}

/// What became of a producer's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionOutcome {
    pub producer_id: i64,
    /// The producer's epoch from now on.
    pub epoch: i16,
    pub commits: bool,
}

/// A segment that has been written since its last sync. Its file stays open, because Linux is only sure
/// to report a failed write-back to a descriptor that was open at the time.
struct Unsynced {
    segment: Segment,
    file: Arc<BufferedFile>,
    bytes: Share,
    _counted: Share,
}

impl Unsynced {
    fn new(store: &Store, segment: &Segment, file: Arc<dyn File>) -> Unsynced {
        let (bytes, mut counted) =
            (store.unsynced_bytes.new_share(), store.unsynced_files.new_share());
        counted.add(1);
        Unsynced {
            segment: segment.clone(),
            file: segment.open_for_appends(file),
            bytes,
            _counted: counted,
        }
    }
}

/// What the next sync has to cover.
#[derive(Default)]
pub(super) struct Writer {
    /// Oldest first. The last is the active segment's, if `active_is_unsynced`.
    files: Vec<Unsynced>,
    active_is_unsynced: bool,
    has_new_file: bool,
    /// Whether a sync of this log has covered the name of the log's own folder.
    folder_is_durable: bool,
    /// A copy of the latest entries for the journal, if they are small and someone waits for them.
    pub backlog: Option<Backlog>,
    /// How far the journal's write that is under way will make the log durable.
    pub journalling_to: Option<Offset>,
    pub membership: Membership,
}

impl Writer {
    fn active_file(&self) -> &BufferedFile {
        &self.files.last().expect("the active segment is open").file
    }

    fn flush(&self) -> Result<()> {
        self.files.iter().try_for_each(|unsynced| unsynced.file.flush())
    }

    /// Writes an entry to the active segment's file, after all entries that wait in memory.
    fn write(&self, position: u64, entry: &[&[u8]]) -> Result<(), AppendError> {
        self.flush().map_err(AppendError::Refused)?;
        let file = self.active_file();
        file.write(position, entry).map_err(|error| match file.truncate(position) {
            Ok(()) => AppendError::Refused(error),
            Err(_) => AppendError::Broken(error),
        })
    }
}

/// A write of the entries that wait in memory, which nobody waits for.
pub struct FlushJob(Arc<BufferedFile>);

impl FlushJob {
    /// After a failure the entries are still in memory, and whoever needs them written gets the error.
    pub fn run(self) {
        if self.0.flush().is_ok() {
            self.0.prepare_for_sync();
        }
    }
}

/// A sync that has begun. A log has one at a time.
pub struct SyncJob {
    store: Arc<Store>,
    /// Each file, with the number of unsynced bytes that it had when the sync began.
    files: Vec<(Arc<BufferedFile>, u64)>,
    folders: Vec<PathBuf>,
    point: SyncPoint,
}

impl SyncJob {
    /// Waits for the disk. After an error the log must be recovered, since a second try could
    /// succeed without having written anything.
    pub fn run(&self) -> Result<()> {
        let store = &self.store;
        self.files
            .iter()
            .try_for_each(|(file, _)| store.sync(&**file, &store.meters.segment_syncs))?;
        self.folders.iter().try_for_each(|folder| store.env.disk.sync_folder(folder))
    }
}

impl Log {
    /// Stamps `batch` and appends it. The batch is durable after the next sync to begin.
    pub fn append(
        &mut self,
        batch: &mut Batch,
        now: Timestamp,
        settings: &TopicSettings,
    ) -> Result<Stamp, AppendError> {
        let stamp = self.stamp(batch, now, settings);
        self.append_stamped(stamp, batch, settings)
    }

    /// Writes the marker that ends a producer's transaction, if it has one open here.
    pub fn end_transaction(
        &mut self,
        outcome: TransactionOutcome,
        now: Timestamp,
        settings: &TopicSettings,
    ) -> Result<(), AppendError> {
        let TransactionOutcome { producer_id, epoch, commits } = outcome;
        let Some(first) = self.producers.get(producer_id).and_then(|it| it.open_since) else {
            return Ok(());
        };
        let batch = &mut Batch::marker(producer_id, epoch, commits, now);
        let marker = Some(Marker { commits, first });
        let stamp = Stamp { marker, ..self.stamp(batch, now, settings) };
        self.append_stamped(stamp, batch, settings).map(drop)
    }

    /// Gives `batch` the next offsets, the leader's epoch and an append time that never falls.
    fn stamp(&self, batch: &mut Batch, now: Timestamp, settings: &TopicSettings) -> Stamp {
        let append_time = now.max(self.written.append_time);
        if settings.overrides_times {
            batch.override_times(append_time);
        }
        let stamp = Stamp { append_time, epoch: self.epoch, ..Stamp::default() };
        stamp.place(batch, self.written.offset);
        stamp
    }

    /// Writes a stamped batch at the end of the log. Returns the stamp as it was stored, with the
    /// fields that describe this replica's files filled in.
    pub(super) fn append_stamped(
        &mut self,
        stamp: Stamp,
        batch: &Batch,
        settings: &TopicSettings,
    ) -> Result<Stamp, AppendError> {
        assert_eq!(batch.header.base_offset, self.written.offset, "a log's tail has no gaps");
        let (index, synced) = (self.written.entries, self.synced.entries);
        let stamp = Stamp { index, synced, cleaned_at: None, ..stamp };
        let head = Head::of(stamp, batch);
        if self.active.as_ref().is_some_and(|it| !SegmentLimits::of(settings).fit(it, &head)) {
            self.seal();
        }

        self.open_active().map_err(AppendError::Refused)?;
        let active = self.active.as_ref().expect("it was just opened");
        let (position, is_awaited) = (active.len, settings.sync || batch.header.is_transactional());
        let entry = [&head.encode(active.salt, position)[..], &batch.body];
        let earlier = self.writer.backlog.take();
        if is_awaited {
            self.writer.backlog = Backlog::extend(earlier, &self.store, active, entry);
        }
        // On an `async` topic an entry is committed once it is written, so it must not wait in memory.
        let may_wait =
            settings.sync && self.can_journal() && self.store.may_buffer(head.entry_len());
        let written = match self.journal_copy().filter(|_| may_wait) {
            Some(copy) => {
                self.writer.active_file().hold(copy.clone()).map_err(AppendError::Refused)
            }
            None => self.writer.write(position, &entry).inspect(|()| {
                if is_awaited {
                    self.writer.active_file().prepare_for_sync();
                }
            }),
        };
        written.inspect_err(|_| self.writer.backlog = None)?;
        self.writer.files.last_mut().expect("it was just opened").bytes.add(head.entry_len());
        self.active.as_mut().expect("it was just opened").push(&head);
        self.epochs.observe(stamp.epoch, batch.header.base_offset);
        self.producers.observe(&head);
        self.written.advance(&head);
        self.writer.membership.had_small_append |= self.suits_journal();
        Ok(stamp)
    }

    /// Writes the entries that wait in memory to their files, where they outlive the process.
    pub fn flush(&self) -> Result<()> {
        self.writer.flush()
    }

    /// The write of the entries that wait in memory, if there are enough of them. It can run while the log
    /// takes appends, but not while it is recovered or truncated.
    pub fn due_flush(&self) -> Option<FlushJob> {
        let due = self.writer.files.iter().find(|unsynced| unsynced.file.is_due())?;
        Some(FlushJob(due.file.clone()))
    }

    /// About how many bytes the next sync has to write, to the journal or to the segments, before all is durable.
    pub fn bytes_not_durable(&self) -> u64 {
        match &self.writer.backlog {
            _ if self.covered_end() == self.written.offset => 0,
            Some(backlog) if self.can_journal() => backlog.cost(),
            _ => self.writer.files.iter().map(|unsynced| unsynced.bytes.bytes()).sum(),
        }
    }

    /// Whether a segment is open for appends, though it may have no entry.
    pub fn has_active_segment(&self) -> bool {
        self.active.is_some()
    }

    /// Makes sure that there is an active segment, with its file last among the unsynced.
    fn open_active(&mut self) -> Result<()> {
        let file = match &self.active {
            Some(_) if self.writer.active_is_unsynced => return Ok(()),
            Some(active) => active.file()?,
            None => {
                if !self.writer.folder_is_durable {
                    self.store.env.disk.create_folder(&self.store.folder(self.id))?;
                }
                let (active, file) =
                    Segment::create(&self.store, self.id, self.written.offset, false)?;
                active.keep();
                self.active = Some(active);
                self.writer.has_new_file = true;
                file
            }
        };
        let active = self.active.as_ref().expect("there is one now");
        self.writer.files.push(Unsynced::new(&self.store, active, file));
        self.writer.active_is_unsynced = true;
        Ok(())
    }

    /// Ends the active segment, so that expiry and compaction can reach it.
    pub fn seal(&mut self) {
        if let Some(active) = self.active.take_if(|active| !active.is_empty()) {
            self.writer.active_is_unsynced = false;
            self.unsaved_indexes.push(active.clone());
            Arc::make_mut(&mut self.sealed).push(active);
            self.changed = true;
        }
    }

    /// The sync that would make every entry durable in the segments, unless they all are already.
    pub fn begin_sync(&mut self) -> Option<SyncJob> {
        if self.written == self.synced {
            return None;
        }
        let mut folders = Vec::new();
        if std::mem::take(&mut self.writer.has_new_file) {
            let folder = self.store.folder(self.id);
            if !std::mem::replace(&mut self.writer.folder_is_durable, true) {
                folders.push(disk::parent(&folder).to_owned());
            }
            folders.push(folder);
        }
        let last = self.active.iter().chain(self.sealed.last()).find(|last| !last.is_empty());
        Some(SyncJob {
            store: self.store.clone(),
            files: self
                .writer
                .files
                .iter()
                .map(|each| (each.file.clone(), each.bytes.bytes()))
                .collect(),
            folders,
            point: SyncPoint {
                end: self.written,
                last_segment: Some(**last.expect("an unsynced entry is in a segment")),
                producers: self.producers.begin_sync(),
            },
        })
    }

    /// Takes note that `job` has run without an error.
    pub fn finish_sync(&mut self, mut job: SyncJob) {
        let files = &mut self.writer.files;
        files
            .iter_mut()
            .zip(&job.files)
            .for_each(|(unsynced, (_, bytes))| unsynced.bytes.subtract(*bytes));
        let finished =
            files.iter().take(job.files.len()).take_while(|each| each.bytes.bytes() == 0).count();
        files.drain(..finished).for_each(|synced| synced.segment.close_for_appends());
        self.writer.active_is_unsynced &= !files.is_empty();
        // Append times may have been corrected while the sync ran.
        job.point.end.append_time = job.point.end.append_time.min(self.written.append_time);
        self.synced = job.point.end;
        self.writer.backlog.take_if(|_| self.written == self.synced);
        self.await_commit(job.point);
        self.changed = true;
    }
}

impl LogEnd {
    pub(super) fn advance(&mut self, head: &Head) {
        let Stamp { index, append_time, .. } = head.stamp;
        *self = LogEnd { offset: head.batch.end_offset(), entries: index + 1, append_time };
    }
}
