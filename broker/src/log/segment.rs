//! One file of a log, with its index.
//!
//! A segment is appended to and then sealed, or else written whole by the cleaner. Readers hold
//! clones, and a retired segment's files are deleted when the last clone goes, so no reader can
//! lose a file in the middle of a read.

use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tidelog_protocol::Offset;

use super::LogId;
use super::format::{FILE_HEADER_LEN, FileHeader, Head};
use super::index::{self, Point};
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
    /// The index while it grows, and after that until it is saved.
    unsaved_index: RwLock<Option<Vec<u8>>>,
    /// Keeps readers from all rebuilding a lost index at once.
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
            unsaved_index: RwLock::new(None),
            loading_index: Mutex::new(()),
            retired: AtomicBool::new(false),
        };
        Segment { summary, shared: Arc::new(shared) }
    }

    /// Makes an empty segment. It is retired until it is [kept](Segment::keep), so that one which
    /// is given up half way leaves no file.
    pub fn create(
        store: &Arc<Store>,
        log: LogId,
        base: Offset,
        rewritten: bool,
    ) -> Result<(Segment, Arc<dyn File>)> {
        let segment =
            Segment::existing(store, log, Summary::new(base, store.new_salt(), rewritten));
        let Shared { key, header, path, unsaved_index, .. } = &*segment.shared;
        *unsaved_index.write() = Some(Vec::new());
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

    /// Takes note of an entry that was written at the end.
    pub fn push(&mut self, head: &Head) {
        if let Some(points) = &mut *self.shared.unsaved_index.write() {
            index::offer(points, self.summary.point_for(head));
        }
        self.summary.absorb(head);
    }

    /// The open file, which is checked to be this segment's when it is first opened.
    pub fn file(&self) -> Result<Arc<dyn File>> {
        let Shared { store, key, header, path, .. } = &*self.shared;
        store.files.get_or_load(*key, || {
            let file = match store.env.disk.open(path) {
                Err(error) if error.is_not_found() => Err(Error::Missing { path: path.clone() }),
                result => result,
            }?;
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
        Ok(Scanner::new(self.file()?, self.salt, range, read_ahead))
    }

    /// Scans heads from a position that [`Segment::seek`] gave.
    pub fn scan_heads(&self, from: u64) -> Result<Scanner> {
        self.scan(from..self.len, index::INTERVAL as usize + 1024)
    }

    /// Where to start scanning for a target, given which points are `not_past` it.
    pub fn seek(&self, not_past: impl Fn(&Point) -> bool) -> Result<u64> {
        // The index may have grown since this clone was taken.
        let not_past = |point: &Point| point.position < self.len && not_past(point);
        if let Some(points) = &*self.shared.unsaved_index.read() {
            return Ok(index::seek(points, not_past));
        }
        if self.len <= index::INTERVAL {
            return Ok(self.entries().start);
        }
        Ok(index::seek(&self.saved_index()?, not_past))
    }

    /// Moves a sealed segment's index from memory to its file.
    pub fn save_index(&self) {
        let points = self.shared.unsaved_index.read().clone();
        if let Some(points) = points {
            if self.len > index::INTERVAL {
                self.write_index(&points);
            }
            *self.shared.unsaved_index.write() = None;
        }
    }

    fn saved_index(&self) -> Result<Bytes> {
        let Shared { store, key, loading_index, .. } = &*self.shared;
        if let Some(points) = store.indexes.get(*key) {
            return Ok(points);
        }
        let _loading = loading_index.lock();
        store.indexes.get_or_load(*key, || {
            // This clone may date from before the segment was sealed, but the index is shared.
            let whole = Summary { len: self.file()?.size()?.max(self.len), ..self.summary };
            let whole = Segment { summary: whole, shared: self.shared.clone() };
            whole.map_index().map_or_else(|| whole.rebuild_index(), Ok)
        })
    }

    fn map_index(&self) -> Option<Bytes> {
        let file = self.shared.store.env.disk.map(&self.shared.index_path()).ok()?;
        index::parse(file, self.salt, self.len)
    }

    fn rebuild_index(&self) -> Result<Bytes> {
        let mut points = Vec::new();
        let mut so_far = Summary::new(self.base, self.salt, self.rewritten);
        self.scan_heads(self.entries().start)?.find(|head| {
            index::offer(&mut points, so_far.point_for(head));
            so_far.absorb(head);
            false
        })?;
        self.write_index(&points);
        Ok(self.map_index().unwrap_or_else(|| points.into()))
    }

    /// An index is checked before it is used, so it needs no sync and its loss no error.
    fn write_index(&self, points: &[u8]) {
        let parts = [points, &index::trailer(points, self.salt, self.len)];
        let disk = &self.shared.store.env.disk;
        if let Err(error) = disk.replace(&self.shared.index_path(), |file| file.write(0, &parts)) {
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
        self.store.files.forget(self.key);
        self.store.indexes.forget(self.key);
        if *self.retired.get_mut() {
            let disk = &self.store.env.disk;
            if let Err(error) = disk.remove(&self.path).and(disk.remove(&self.index_path())) {
                tracing::warn!(%error, "a segment that is no longer needed stays until a restart");
            }
        }
    }
}
