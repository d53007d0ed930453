//! A table's keys and values.
//!
//! Clients partition keys differently, so a key may lie in several partitions, and the latest append wins. A
//! tombstone is therefore kept until no older value can still be on its way.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Offset, PartitionOffset, Record, Result, Timestamp};

/// What a row costs besides its key and value.
const ROW_BYTES: u64 = 100;

struct Row<V> {
    /// A value that cannot be decoded is an error until the key gets another.
    value: Result<Option<Arc<V>>>,
    /// Its append time and partition, by which it ranks.
    rank: (Timestamp, u32),
    offset: Offset,
    bytes: u64,
}

pub struct Rows<V> {
    rows: BTreeMap<Box<[u8]>, Row<V>>,
    /// The keys that were deleted since the last sweep, and in the round before that.
    buried: [Vec<Box<[u8]>>; 2],
    /// Where each partition began at the last sweep.
    starts: Vec<Offset>,
    bytes: u64,
}

impl<V> Rows<V> {
    pub fn new() -> Rows<V> {
        Rows { rows: BTreeMap::new(), buried: Default::default(), starts: Vec::new(), bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Arc<V>>> {
        self.rows.get(key).map_or(Ok(None), |row| row.value.clone())
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[u8], &V)) -> Result<()> {
        for (key, row) in &self.rows {
            row.value.as_ref().map_err(Clone::clone)?.iter().for_each(|value| visit(key, value));
        }
        Ok(())
    }

    /// A record without a key, from before the topic was compacted, is no row.
    pub fn apply(&mut self, record: &Record, value: Result<Option<V>>) {
        let (Some(key), rank) = (record.key(), (record.append_time(), record.partition())) else {
            return;
        };
        if self.rows.get(key).is_some_and(|old| old.rank > rank) {
            return;
        }
        let is_gone = matches!(value, Ok(None));
        let stored = record.value().filter(|_| !is_gone).unwrap_or_default();
        let bytes = ROW_BYTES + (key.len() + stored.len()) as u64;
        self.buried[0].extend(is_gone.then(|| key.into()));
        let row =
            Row { value: value.map(|it| it.map(Arc::new)), rank, offset: record.offset(), bytes };
        self.bytes += bytes;
        self.bytes -= self.rows.insert(key.into(), row).map_or(0, |old| old.bytes);
    }

    /// Drops what has expired or been trimmed, and old tombstones. Every partition must have been read as far as
    /// `places`, which were looked up after the last sweep.
    pub fn sweep(&mut self, places: &[PartitionOffset]) {
        self.buried.swap(0, 1);
        for key in std::mem::take(&mut self.buried[0]) {
            if matches!(self.get(&key), Ok(None)) {
                self.bytes -= self.rows.remove(&key).map_or(0, |old| old.bytes);
            }
        }
        let starts = Vec::from_iter(places.iter().map(|it| it.start_offset));
        if starts != self.starts {
            self.rows.retain(|_, row| {
                let is_gone =
                    starts.get(row.rank.1 as usize).is_some_and(|start| row.offset < *start);
                self.bytes -= if is_gone { row.bytes } else { 0 };
                !is_gone
            });
            self.starts = starts;
        }
    }
}
