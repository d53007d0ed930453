//! What the checkpoint says of one log, and its bytes. Numbers are little-endian.
//!
//! ```text
//! start u64  end u64  entries u64  append time i64  cleaned to u64  may grow u8
//! epoch count u32      (epoch u64  first offset u64)*
//! kept u32             how many segments to keep from the front of the log's previous record
//! segment count u32    (salt u32  flags u32  base u64  end u64  length u64  records u64
//!                       first append i64  last append i64  max event time i64  tombstones since i64
//!                       longest abort u64)*
//! forgotten below i64  no producer with this id or a higher one has been forgotten
//! producer count u32   (id i64  epoch i16  end u64, which is 0 to forget it  last append i64
//!                       open since u64, or all ones  batch count u8
//!                       (sequence i32  records u32  base offset u64  append time i64)*)*
//! trimmed to u64  erased to u64  tombstones purged to u64  tombstones purged at i64  journal u8
//! ```
//!
//! Format 1 lacks the last line.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tidelog_protocol::{Offset, Timestamp};

use crate::log::epochs::{EpochStart, Epochs};
use crate::log::format::Salt;
use crate::log::journal::JournalUse;
use crate::log::producers::{ProducerState, ProducerTable, StoredBatch};
use crate::log::summary::Summary;
use crate::log::{Compacted, LogEnd};

const FLAG_REWRITTEN: u32 = 1;
const FLAG_TOMBSTONES: u32 = 2;
const NOT_OPEN: Offset = Offset(u64::MAX);

/// The settled part of a log. The default is the state of a log that has never been written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogState {
    pub(in crate::log) start: Offset,
    pub(in crate::log) log_end: LogEnd,
    pub(in crate::log) compacted: Compacted,
    /// How far trims have moved the start, and how far the trimmed records have left the disk.
    pub(in crate::log) trimmed_to: Offset,
    pub(in crate::log) erased_to: Offset,
    pub(in crate::log) journal: JournalUse,
    /// Whether the last segment's file may hold entries past the end.
    pub(in crate::log) may_grow: bool,
    pub(in crate::log) epochs: Epochs,
    pub(in crate::log) segments: Vec<Summary>,
    /// In a state that was read from the checkpoint, every producer. In a state that is to be
    /// written to it, only the producers that have changed.
    pub(in crate::log) producers: ProducerTable,
}

/// Between nodes, a state is the record that a new checkpoint would have.
impl Serialize for LogState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.encode(&LogState::default()))
    }
}

impl<'de> Deserialize<'de> for LogState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<LogState, D::Error> {
        let mut state = LogState::default();
        state.apply(&Bytes::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(state)
    }
}

impl LogState {
    pub fn offsets(&self) -> std::ops::Range<Offset> {
        self.start..self.log_end.offset
    }

    pub fn segments(&self) -> &[Summary] {
        &self.segments
    }

    /// Encodes the record that turns `previous` into this state. It leaves out the segments that
    /// have not changed, so it stays small however long the log is.
    pub(in crate::log) fn encode(&self, previous: &LogState) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64_le(self.start.0);
        out.put_u64_le(self.log_end.offset.0);
        out.put_u64_le(self.log_end.entries);
        out.put_i64_le(self.log_end.append_time.0);
        out.put_u64_le(self.compacted.cleaned_to.0);
        out.put_u8(self.may_grow.into());
        out.put_u32_le(self.epochs.0.len() as u32);
        for EpochStart { epoch, offset } in &self.epochs.0 {
            out.put_u64_le(*epoch);
            out.put_u64_le(offset.0);
        }
        let kept = self.segments.iter().zip(&previous.segments).take_while(|(a, b)| a == b).count();
        out.put_u32_le(kept as u32);
        out.put_u32_le((self.segments.len() - kept) as u32);
        self.segments[kept..].iter().for_each(|segment| put_summary(&mut out, segment));
        put_producers(&mut out, &self.producers);
        out.put_u64_le(self.trimmed_to.0);
        out.put_u64_le(self.erased_to.0);
        out.put_u64_le(self.compacted.purged_to.0);
        out.put_i64_le(self.compacted.purged_at.0);
        out.put_u8(self.journal as u8);
        out
    }

    /// Applies a record that [`LogState::encode`] made.
    pub(in crate::log) fn apply(&mut self, mut record: &[u8]) -> Result<(), TryGetError> {
        let record = &mut record;
        self.start = get_offset(record)?;
        self.log_end = LogEnd {
            offset: get_offset(record)?,
            entries: record.try_get_u64_le()?,
            append_time: get_time(record)?,
        };
        self.compacted.cleaned_to = get_offset(record)?;
        self.may_grow = record.try_get_u8()? != 0;
        self.epochs.0.clear();
        for _ in 0..record.try_get_u32_le()? {
            let (epoch, offset) = (record.try_get_u64_le()?, get_offset(record)?);
            self.epochs.0.push(EpochStart { epoch, offset });
        }
        self.segments.truncate(record.try_get_u32_le()? as usize);
        for _ in 0..record.try_get_u32_le()? {
            self.segments.push(get_summary(record)?);
        }
        apply_producers(&mut self.producers, record)?;
        if record.is_empty() {
            // Format 1 does not tell a trim from expiry, so everything below the start is erased.
            self.trimmed_to = self.start;
            return Ok(());
        }
        (self.trimmed_to, self.erased_to) = (get_offset(record)?, get_offset(record)?);
        self.compacted.purged_to = get_offset(record)?;
        self.compacted.purged_at = get_time(record)?;
        self.journal = match record.try_get_u8()? {
            0 => JournalUse::Unused,
            1 => JournalUse::InUse,
            _ => JournalUse::Lost,
        };
        Ok(())
    }
}

fn put_producers(out: &mut Vec<u8>, producers: &ProducerTable) {
    out.put_i64_le(producers.forgotten_below);
    out.put_u32_le(producers.states.len() as u32);
    for (id, state) in &producers.states {
        out.put_i64_le(*id);
        out.put_i16_le(state.epoch);
        out.put_u64_le(state.end.0);
        out.put_i64_le(state.last_append.0);
        out.put_u64_le(state.open_since.unwrap_or(NOT_OPEN).0);
        out.put_u8(state.batches.len() as u8);
        for batch in &state.batches {
            out.put_i32_le(batch.sequence);
            out.put_u32_le(batch.count);
            out.put_u64_le(batch.base_offset.0);
            out.put_i64_le(batch.append_time.0);
        }
    }
}

fn apply_producers(producers: &mut ProducerTable, record: &mut &[u8]) -> Result<(), TryGetError> {
    producers.forgotten_below = record.try_get_i64_le()?;
    for _ in 0..record.try_get_u32_le()? {
        let (id, epoch) = (record.try_get_i64_le()?, record.try_get_i16_le()?);
        let (end, last_append) = (get_offset(record)?, get_time(record)?);
        let open_since = Some(get_offset(record)?).filter(|first| *first != NOT_OPEN);
        let mut batches = Vec::new();
        for _ in 0..record.try_get_u8()? {
            batches.push(StoredBatch {
                sequence: record.try_get_i32_le()?,
                count: record.try_get_u32_le()?,
                base_offset: get_offset(record)?,
                append_time: get_time(record)?,
            });
        }
        if end == Offset(0) {
            producers.states.remove(&id);
        } else {
            let state = ProducerState { epoch, batches, open_since, end, last_append };
            producers.states.insert(id, state);
        }
    }
    Ok(())
}

fn put_summary(out: &mut Vec<u8>, segment: &Summary) {
    let rewritten = if segment.rewritten { FLAG_REWRITTEN } else { 0 };
    out.put_u32_le(segment.salt.0);
    out.put_u32_le(rewritten | segment.tombstones_since.map_or(0, |_| FLAG_TOMBSTONES));
    out.put_u64_le(segment.base.0);
    out.put_u64_le(segment.end.0);
    out.put_u64_le(segment.len);
    out.put_u64_le(segment.records);
    out.put_i64_le(segment.first_append.0);
    out.put_i64_le(segment.last_append.0);
    out.put_i64_le(segment.max_event_time.0);
    out.put_i64_le(segment.tombstones_since.unwrap_or_default().0);
    out.put_u64_le(segment.longest_abort);
}

fn get_summary(record: &mut &[u8]) -> Result<Summary, TryGetError> {
    let (salt, flags) = (Salt(record.try_get_u32_le()?), record.try_get_u32_le()?);
    Ok(Summary {
        salt,
        rewritten: flags & FLAG_REWRITTEN != 0,
        base: get_offset(record)?,
        end: get_offset(record)?,
        len: record.try_get_u64_le()?,
        records: record.try_get_u64_le()?,
        first_append: get_time(record)?,
        last_append: get_time(record)?,
        max_event_time: get_time(record)?,
        tombstones_since: Some(get_time(record)?).filter(|_| flags & FLAG_TOMBSTONES != 0),
        longest_abort: record.try_get_u64_le()?,
    })
}

fn get_offset(record: &mut &[u8]) -> Result<Offset, TryGetError> {
    record.try_get_u64_le().map(Offset)
}

fn get_time(record: &mut &[u8]) -> Result<Timestamp, TryGetError> {
    record.try_get_i64_le().map(Timestamp)
}
