//! One file of a log, with its index.
//!
//! A segment is either appended to and then sealed, or written whole by the cleaner. A segment that
//! the log no longer needs is *retired*. Readers hold clones, and a retired segment's files are
//! deleted when the last clone is dropped, so no reader loses a file in the middle of a read.

use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tidelog_protocol::{Offset, Timestamp};

use super::LogId;
use super::buffered_file::BufferedFile;
use super::format::{Aborted, FILE_HEADER_LEN, FileHeader, Head};
use super::index::{self, Index, Point};
use super::scan::Scanner;
use super::store::{CacheKey, Store};
use super::summary::Summary;
use crate::disk::{Error, File, Result};

/// A segment as it was at one moment. It dereferences to its [`Summary`].
#[derive(Clone)]
pub struct Segment {
    summary: Summary,
    shared: Arc<Shared>,
}

struct Shared {
    store: Arc<Store>,
    key: CacheKey,
    header: FileHeader,
    path: PathBuf,
    /// The file as the log writes to it, for as long as it has unsynced entries. A reader needs its
    /// buffer even after the log has been closed or deleted.
    unsynced_file: RwLock<Option<Arc<BufferedFile>>>,
    /// The index, from the segment's creation until it is saved to its file.
    unsaved_index: RwLock<Option<Index<Vec<u8>>>>,
    /// Held while the index is loaded, so that only one reader rebuilds a lost one.
    loading_index: Mutex<()>,
    retired: AtomicBool,
}

impl Deref for Segment {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Segment {
    /// A sealed segment whose file is there already. Nothing is opened until it is read.
    pub fn existing(store: &Arc<Store>, log: LogId, summary: Summary) -> Segment {
        let shared = Shared {
            store: store.clone(),
            key: store.new_key(),
            header: FileHeader { log, base_offset: summary.base, salt: summary.salt },
            path: store.folder(log).join(summary.file_name()),
            unsynced_file: RwLock::default(),
            unsaved_index: RwLock::new(None),
            loading_index: Mutex::new(()),
            retired: AtomicBool::new(false),
        };
        Segment { summary, shared: Arc::new(shared) }
    }

    /// Makes an empty segment. It counts as retired until [`Segment::keep`] is called, so a segment
    /// that is abandoned half way leaves no file.
    pub fn create(
        store: &Arc<Store>,
        log: LogId,
        base: Offset,
        rewritten: bool,
    ) -> Result<(Segment, Arc<dyn File>)> {
        let segment =
            Segment::existing(store, log, Summary::new(base, store.new_salt(), rewritten));
        let Shared { key, header, path, unsaved_index, .. } = &*segment.shared;
        *unsaved_index.write() = Some(Index::default());
        let file = store.files.get_or_load(*key, || store.env.disk.create(path))?;
        segment.retire();
        file.write(0, &[&header.encode()])?;
        Ok((segment, file))
    }

    pub fn keep(&self) {
        self.shared.retired.store(false, Ordering::Release);
    }

    pub fn retire(&self) {
        self.shared.retired.store(true, Ordering::Release);
    }

    /// Whether both are the same file, opened by the same run of recovery.
    pub fn is(&self, other: &Segment) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(super) fn cache_key(&self) -> CacheKey {
        self.shared.key
    }

    /// Takes note of an entry that was written at the end.
    pub fn push(&mut self, head: &Head) {
        if let Some(index) = &mut *self.shared.unsaved_index.write() {
            index.push(&self.summary, head);
        }
        self.summary.absorb(head);
    }

    /// Makes the entries of a sealed segment count as appended no later than `limit`.
    pub fn lower_append_times(&mut self, limit: Timestamp) {
        self.summary = self.summary.no_later_than(limit);
    }

    /// Puts a buffer in front of this segment's `file`, through which reads go too.
    pub(super) fn open_for_appends(&self, file: Arc<dyn File>) -> Arc<BufferedFile> {
        let store = &self.shared.store;
        let file =
            BufferedFile::new(file, self.len, &store.buffered_bytes, store.max_buffered_bytes);
        self.shared.unsynced_file.write().insert(file).clone()
    }

    /// Takes the buffer away again, once every entry is synced.
    pub(super) fn close_for_appends(&self) {
        *self.shared.unsynced_file.write() = None;
    }

    /// The open file, which is checked to be this segment's when it is first opened.
    pub fn file(&self) -> Result<Arc<dyn File>> {
        let Shared { store, key, header, path, unsynced_file, .. } = &*self.shared;
        if let Some(file) = unsynced_file.read().clone() {
            return Ok(file);
        }
        store.files.get_or_load(*key, || {
            let file = store.env.disk.open_if_present(path)?;
            let file = file.ok_or_else(|| Error::Missing { path: path.clone() })?;
            if FileHeader::parse(path, &file.read(0, FILE_HEADER_LEN)?)? != *header {
                return Err(Error::corrupt(path, 0, "it is another segment's file"));
            }
            Ok(file)
        })
    }

    /// The positions of all entries.
    pub fn entries(&self) -> Range<u64> {
        FILE_HEADER_LEN as u64..self.len
    }

    pub fn scan(&self, range: Range<u64>, read_ahead: usize) -> Result<Scanner> {
        let mut scanner = Scanner::new(self.file()?, self.salt, range, read_ahead);
        scanner.max_append_time = self.last_append;
        Ok(scanner)
    }

    /// Scans heads from a position that [`Segment::seek`] gave.
    pub fn scan_heads(&self, from: u64) -> Result<Scanner> {
        self.scan(from..self.len, index::INTERVAL as usize + 1024)
    }

    /// The position of the last index point that is `not_past` the target, from which to scan for
    /// it.
    pub fn seek(&self, not_past: impl Fn(&Point) -> bool) -> Result<u64> {
        Ok(self.last_point(not_past)?.map_or(self.entries().start, |point| point.position))
    }

    pub fn last_point(&self, not_past: impl Fn(&Point) -> bool) -> Result<Option<Point>> {
        if self.len <= index::INTERVAL {
            return Ok(None);
        }
        // The index may have grown since this clone was taken.
        self.with_index(|index| index.seek(|point| point.position < self.len && not_past(point)))
    }

    /// Adds to `found` the transactions that overlap `offsets` and have their abort markers here.
    pub fn find_aborts(&self, offsets: &Range<Offset>, found: &mut Vec<Aborted>) -> Result<()> {
        let last_marker = offsets.end + self.longest_abort;
        if self.longest_abort == 0 || self.base >= last_marker {
            return Ok(());
        }
        self.with_index(|index| {
            let near = index.aborts_from(offsets.start).take_while(|it| it.marker < last_marker);
            found.extend(near.filter(|it| it.first < offsets.end));
        })
    }

    /// Moves a sealed segment's index from memory to its file.
    pub fn save_index(&self) {
        let is_needed = self.len > index::INTERVAL || self.longest_abort > 0;
        let unsaved = self.shared.unsaved_index.read().clone();
        if let Some(index) = unsaved.filter(|_| is_needed) {
            self.write_index(&index.encode(self.salt, self.len));
        }
        *self.shared.unsaved_index.write() = None;
    }

    fn with_index<T>(&self, look: impl FnOnce(Index<&[u8]>) -> T) -> Result<T> {
        if let Some(index) = &*self.shared.unsaved_index.read() {
            return Ok(look(index.borrowed()));
        }
        Ok(look(self.saved_index()?.borrowed()))
    }

    fn saved_index(&self) -> Result<Index<Bytes>> {
        let Shared { store, key, loading_index, .. } = &*self.shared;
        if let Some(index) = store.indexes.get(*key) {
            return Ok(index);
        }
        let _loading = loading_index.lock();
        store.indexes.get_or_load(*key, || {
            // This clone may date from before the segment was sealed, but the index is shared.
            let (len, last_append) = (self.file()?.size()?.max(self.len), Timestamp(i64::MAX));
            let whole = Summary { len, last_append, ..self.summary };
            let whole = Segment { summary: whole, shared: self.shared.clone() };
            whole.map_index().map_or_else(|| whole.rebuild_index(), Ok)
        })
    }

    fn map_index(&self) -> Option<Index<Bytes>> {
        let file = self.shared.store.env.disk.map(&self.shared.index_path()).ok()?;
        Index::parse(file, self.salt, self.len)
    }

    fn rebuild_index(&self) -> Result<Index<Bytes>> {
        let mut index = Index::default();
        let mut so_far = Summary::new(self.base, self.salt, self.rewritten);
        self.scan_heads(self.entries().start)?.find(|head| {
            index.push(&so_far, head);
            so_far.absorb(head);
            false
        })?;
        let file = index.encode(self.salt, self.len);
        self.write_index(&file);
        let index = self.map_index().or_else(|| Index::parse(file, self.salt, self.len));
        Ok(index.expect("what was just encoded can be decoded"))
    }

    /// An index is checked before it is used, and can be rebuilt. So it is not synced, and a
    /// failure to write it is not an error.
    fn write_index(&self, bytes: &[u8]) {
        let disk = &self.shared.store.env.disk;
        let written = disk.replace(&self.shared.index_path(), |file| file.write(0, &[bytes]));
        if let Err(error) = written {
            tracing::debug!(%error, "an index was not saved, and will be rebuilt when needed");
        }
    }
}

impl Shared {
    fn index_path(&self) -> PathBuf {
        self.path.with_extension(Summary::INDEX_EXTENSION)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The space of a file is given back in steps only through its last descriptor.
        *self.unsynced_file.get_mut() = None;
        let open = self.store.files.forget(self.key);
        self.store.indexes.forget(self.key);
        if !*self.retired.get_mut() {
            return;
        }
        self.store.if_owned(self.header.log, self.key, || {
            let disk = &self.store.env.disk;
            let file = open.or_else(|| disk.open(&self.path).ok());
            let removed = disk.remove(&self.path).and(disk.remove(&self.index_path()));
            // A full disk needs the space at once.
            if let Some(file) = file.filter(|_| !self.store.is_full()) {
                self.store.reaper.add(file);
            }
            if let Err(error) = removed {
                tracing::warn!(%error, "a segment that is no longer needed stays until a restart");
            }
        });
    }
}
