//! A log as it was at one instant, for a backup. An image is the folder that a crash at that
//! instant would have left, had nothing unsynced been lost. Its segments stay on the disk while it
//! lives.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::Offset;

use super::format::FILE_HEADER_LEN;
use super::journal::JournalUse;
use super::{Checkpoints, Log, LogId, LogState, Segment, Store};
use crate::disk::Result;

pub struct Image {
    id: LogId,
    state: LogState,
    segments: Vec<Segment>,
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
    Segment(Segment),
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
        (log_end.entries > 0).then_some(Image { id: self.id, state, segments })
    }
}

impl ImageFile {
    /// The files of a data folder that has these logs, and last ran in `epoch`.
    pub fn all(store: &Arc<Store>, images: Vec<Image>, epoch: u64) -> Vec<ImageFile> {
        let (mut files, mut states) = (Vec::new(), BTreeMap::new());
        for Image { id, state, segments } in images {
            states.insert(id, state);
            files.extend(segments.into_iter().map(|segment| ImageFile {
                path: format!("logs/{id}/{}", segment.file_name()),
                version: segment.salt.0,
                len: segment.len,
                source: Source::Segment(segment),
            }));
        }
        let (salt, bytes) = Checkpoints::of(store, states, epoch).snapshot();
        let (path, len) = ("checkpoint".to_owned(), bytes.len() as u64);
        files.push(ImageFile { path, version: salt.0, len, source: Source::Memory(bytes.into()) });
        files
    }

    /// How many bytes to read at `position`, which is 0 or where an earlier read ended. That is
    /// `max_bytes`, or more if the next entry is larger.
    pub fn plan_read(&self, position: u64, max_bytes: u64) -> Result<u64> {
        let least = match &self.source {
            Source::Segment(segment) => {
                let first = position.max(FILE_HEADER_LEN as u64);
                first - position + segment.scan_heads(first)?.peek()?.map_or(0, |it| it.entry_len())
            }
            Source::Memory(_) => 0,
        };
        Ok(max_bytes.max(least).min(self.len - position))
    }

    /// The whole entries among the bytes that were planned, with their checksums verified.
    pub fn read(&self, position: u64, len: u64) -> Result<Bytes> {
        match &self.source {
            Source::Segment(segment) => segment.scan(position..segment.len, 0)?.take_verbatim(len),
            Source::Memory(bytes) => Ok(bytes.slice(position as usize..(position + len) as usize)),
        }
    }
}
