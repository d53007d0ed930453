//! Reading the keys of a log's committed records.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Offset, Timestamp};

use super::View;
use super::key_run::{Pair, RunHeader};
use crate::disk::Result;

/// The most keys that [`View::gather_keys`] collects at once. With the two limits below, this
/// bounds its time, and its memory to 8 MiB and one read.
pub const MAX_GATHERED: usize = 1 << 18;
const MAX_READS: usize = 256;
const READ_BYTES: u64 = 256 << 10;

/// A record that was found by its key. It is a copy, so it does not keep its batch in memory.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyedRecord {
    pub offset: Offset,
    pub event_time: Timestamp,
    pub append_time: Timestamp,
    pub value: Option<Bytes>,
    /// The headers, encoded as in a batch.
    pub headers: Bytes,
}

impl KeyedRecord {
    /// The size of the record's value and headers.
    pub fn size(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len) + self.headers.len()
    }
}

impl View {
    /// Makes one read, and calls `visit` with each of its records among `offsets` until that
    /// returns false. Returns the offset at which to go on.
    fn visit_some(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(&Record, Timestamp) -> bool,
    ) -> Result<Offset> {
        let from = offsets.start.max(self.start);
        let entries = self.read(from, if offsets.end == from + 1 { 1 } else { READ_BYTES })?;
        let next = entries.last().map_or(self.end, |it| it.head.batch.end_offset());
        for entry in self.aborts_among(&entries, from..next)?.visible(&entries) {
            let declined = self.find_in(entry, |record| {
                let is_wanted = (from..offsets.end).contains(&record.offset);
                (is_wanted && !visit(&record, entry.head.stamp.append_time))
                    .then_some(record.offset)
            })?;
            if let Some(offset) = declined {
                return Ok(offset);
            }
        }
        Ok(next)
    }

    /// Calls `visit` with each record among `offsets`, and with its append time.
    fn visit_all(
        &self,
        mut offsets: Range<Offset>,
        mut visit: impl FnMut(&Record, Timestamp),
    ) -> Result<()> {
        while offsets.start.max(self.start) < offsets.end.min(self.end) {
            offsets.start = self.visit_some(offsets.clone(), |record, append_time| {
                visit(record, append_time);
                true
            })?;
        }
        Ok(())
    }

    pub fn last_with_key(&self, offsets: Range<Offset>, key: &[u8]) -> Result<Option<KeyedRecord>> {
        let mut last = None;
        self.visit_all(offsets, |record, append_time| {
            let &Record { offset, event_time, .. } = record;
            if record.key == Some(key) {
                let value = record.value.map(Bytes::copy_from_slice);
                let headers = Bytes::copy_from_slice(record.headers.encoded());
                last = Some(KeyedRecord { offset, event_time, append_time, value, headers });
            }
        })?;
        Ok(last)
    }

    /// Calls `visit` with the key of each record among `offsets` that is not a tombstone.
    pub fn visit_keys_with_values(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<()> {
        self.visit_all(offsets, |record, _| {
            record.key.filter(|_| record.value.is_some()).into_iter().for_each(&mut visit);
        })
    }

    /// Reads the records that follow `header.offsets`, and extends that range over them. Returns
    /// the last offset of each of their keys, sorted by hash. `pace` is called after each small step.
    pub fn gather_keys(&self, header: &mut RunHeader, mut pace: impl FnMut()) -> Result<Vec<Pair>> {
        let (mut pairs, mut reads) = (Vec::new(), 0..MAX_READS);
        while header.offsets.end < self.end && pairs.len() < MAX_GATHERED && reads.next().is_some()
        {
            header.offsets.end = self.visit_some(header.offsets.end..self.end, |record, _| {
                pace();
                let has_room = pairs.len() < MAX_GATHERED;
                let key = record.key.filter(|_| has_room);
                pairs.extend(key.map(|key| (header.hash(key), record.offset)));
                has_room
            })?;
        }
        pairs.sort_unstable_by(|a, b| {
            pace();
            a.0.cmp(&b.0).then(b.1.cmp(&a.1))
        });
        pairs.dedup_by_key(|pair| pair.0);
        Ok(pairs)
    }

    /// Whether the records from `from` on fit in one read of `bytes`.
    pub fn has_at_most(&self, from: Offset, bytes: u64) -> Result<bool> {
        let mut is_within = true;
        let entries = self.read_if(from.max(self.start), bytes, &mut |len| {
            is_within &= len <= bytes;
            is_within
        })?;
        Ok(entries
            .is_some_and(|all| all.last().is_none_or(|it| it.head.batch.end_offset() >= self.end)))
    }

    /// An upper bound on the view's records, which includes aborted and expired ones.
    pub fn most_records(&self) -> u64 {
        self.segments(self.start..self.end).map(|it| it.records).sum()
    }
}
