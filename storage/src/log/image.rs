//! A log as it was at one instant, for a backup. An image is the folder that a crash at that
//! instant would have left, had nothing unsynced been lost. Its segments stay on the disk while it
//! lives.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::Offset;
use tidelog_protocol::batch::Batch;

use super::format::{FILE_HEADER_LEN, FileHeader, Head, Stamp};
use super::journal::JournalUse;
use super::{Checkpoints, Log, LogId, LogState, Segment, Store, Summary};
use crate::disk::{Error, Result};

pub struct Image {
    pub id: LogId,
    pub state: LogState,
    pub files: Vec<ImageFile>,
}

/// One file of a backup. If two have the same path and version, the shorter is a prefix of the
/// longer.
pub struct ImageFile {
    /// The path within the data folder.
    pub path: String,
    pub version: u32,
    pub len: u64,
    source: Source,
}

enum Source {
    /// With the number of syncs that had failed when the image was taken.
    Segment {
        segment: Segment,
        store: Arc<Store>,
        failed_syncs: u64,
    },
    Memory(Bytes),
}

impl Log {
    /// The log without the records below `expired_to`. Returns `None` if it has never been written.
    pub fn image(&self, expired_to: Offset) -> Option<Image> {
        let (start, log_end) = (self.start.max(expired_to), self.written);
        let segments: Vec<_> = self.segments().filter(|it| it.end > start).cloned().collect();
        let state = LogState {
            start,
            log_end,
            may_grow: false,
            compacted: self.compacted,
            trimmed_to: self.next_start.min(start),
            erased_to: self.erased_to,
            journal: JournalUse::Unused,
            epochs: self.epochs.between(start, log_end.offset),
            producers: self.producers.table(),
            segments: segments.iter().map(|segment| **segment).collect(),
        };
        let file = |segment: Segment| {
            let (store, failed_syncs) = (self.store.clone(), self.store.failed_syncs());
            ImageFile::of_segment(
                self.id,
                *segment,
                Source::Segment { segment, store, failed_syncs },
            )
        };
        let files = segments.into_iter().map(file).collect();
        // A copy that was made afresh may have had no entry, and still begin past offset 0.
        (log_end.offset > Offset(0)).then_some(Image { id: self.id, state, files })
    }
}

impl Image {
    /// A log that holds these batches, and that ends at `end` or later.
    pub fn of_batches(store: &Store, id: LogId, batches: Vec<Batch>, end: Offset) -> Image {
        let span: u64 = batches.iter().map(|it| u64::from(it.header.span)).sum();
        let (start, salt) = (Offset(end.0.saturating_sub(span)), store.new_salt());
        let mut bytes = FileHeader { log: id, base_offset: start, salt }.encode().to_vec();
        let (mut summary, mut state) = (Summary::new(start, salt, false), LogState::default());
        let append_time = store.clock.now();
        for (index, mut batch) in (0..).zip(batches) {
            let stamp = Stamp { append_time, epoch: 1, index, synced: index, ..Stamp::default() };
            stamp.place(&mut batch, summary.end);
            let head = Head::of(stamp, &batch);
            bytes.extend(head.encode(salt, summary.len));
            bytes.extend(&batch.body);
            state.epochs.observe(stamp.epoch, summary.end);
            state.log_end.entries += 1;
            summary.absorb(&head);
        }
        (state.start, state.log_end.offset, state.log_end.append_time) =
            (start, summary.end, append_time);
        state.segments.extend(Some(summary).filter(|it| !it.is_empty()));
        let source = Source::Memory(bytes.into());
        let file = state.segments.first().map(|it| ImageFile::of_segment(id, *it, source));
        Image { id, state, files: Vec::from_iter(file) }
    }
}

impl ImageFile {
    fn of_segment(log: LogId, segment: Summary, source: Source) -> ImageFile {
        let path = format!("logs/{log}/{}", segment.file_name());
        ImageFile { path, version: segment.salt.0, len: segment.len, source }
    }

    /// The checkpoint of a data folder that has logs in these states, and last ran in `epoch`.
    pub fn checkpoint(
        store: &Arc<Store>,
        states: BTreeMap<LogId, LogState>,
        epoch: u64,
    ) -> ImageFile {
        let (salt, bytes) = Checkpoints::of(store, states, epoch).snapshot();
        let (path, len) = ("checkpoint".to_owned(), bytes.len() as u64);
        ImageFile { path, version: salt.0, len, source: Source::Memory(bytes.into()) }
    }

    /// The files of a data folder that has these logs, and last ran in `epoch`.
    pub fn all(store: &Arc<Store>, images: Vec<Image>, epoch: u64) -> Vec<ImageFile> {
        let (mut files, mut states) = (Vec::new(), BTreeMap::new());
        for image in images {
            states.insert(image.id, image.state);
            files.extend(image.files);
        }
        files.push(ImageFile::checkpoint(store, states, epoch));
        files
    }

    /// How many bytes to read at `position`, which is 0 or where an earlier read ended. That is
    /// `max_bytes`, or more if the next entry is larger.
    pub fn plan_read(&self, position: u64, max_bytes: u64) -> Result<u64> {
        let least = match &self.source {
            Source::Segment { segment, .. } => {
                let first = position.max(FILE_HEADER_LEN as u64);
                let head = segment.scan_heads(first).and_then(|mut heads| heads.peek());
                first - position
                    + head.map_err(|it| self.explain(it))?.map_or(0, |it| it.entry_len())
            }
            Source::Memory(_) => 0,
        };
        Ok(max_bytes.max(least).min(self.len - position))
    }

    /// The whole entries among the bytes that were planned, with their checksums verified.
    pub fn read(&self, position: u64, len: u64) -> Result<Bytes> {
        match &self.source {
            Source::Segment { segment, .. } => {
                let read =
                    segment.scan(position..segment.len, 0).and_then(|it| it.take_verbatim(len));
                read.map_err(|cause| self.explain(cause))
            }
            Source::Memory(bytes) => Ok(bytes.slice(position as usize..(position + len) as usize)),
        }
    }

    /// An image includes unsynced entries. If a failed sync has dropped those, that is no damage. The
    /// sync may have been another log's, in which case the next backup reports the damage.
    fn explain(&self, cause: Error) -> Error {
        match &self.source {
            Source::Segment { store, failed_syncs, .. }
                if matches!(cause, Error::Corrupt { .. })
                    && store.failed_syncs() > *failed_syncs =>
            {
                let why =
                    std::io::Error::other("a sync has failed during the backup, so run it again");
                Error::io("copy", &store.root().join(&self.path), why)
            }
            _ => cause,
        }
    }
}
