//! A compacted topic as a map in memory. The client applies the topic's records to the [`Rows`], and
//! jobs read them through a [`TableView`].
//!
//! Clients partition keys differently, so one key may lie in several partitions. The record that was
//! appended last wins. A tombstone is therefore kept until no older value can still be on its way.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::{Offset, Result, Timestamp};

/// A table's rows, or the error that keeps them from being updated.
pub type SharedRows<V> = Arc<RwLock<Result<Rows<V>>>>;

/// The reading side of a table. A `Table` of the client dereferences to it.
pub struct TableView<V> {
    rows: SharedRows<V>,
    /// Whatever updates the rows. It is dropped with the last clone of the view.
    _updater: Arc<dyn Send + Sync>,
}

impl<V> TableView<V> {
    #[doc(hidden)]
    pub fn new(rows: SharedRows<V>, updater: impl Send + Sync + 'static) -> TableView<V> {
        TableView { rows, _updater: Arc::new(updater) }
    }

    /// Returns a key's value.
    ///
    /// # Errors
    /// [`Undecodable`](crate::ErrorKind::Undecodable), until the key gets a value that can be decoded.
    /// Any other error has stopped the table for good.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Arc<V>>> {
        self.rows.read().as_ref().map_err(Clone::clone)?.get(key.as_ref())
    }

    /// Calls `visit` with each key and value, in the order of the keys. The table is locked meanwhile,
    /// so `visit` must not use it.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8], &V)) -> Result<()> {
        for (key, row) in &self.rows.read().as_ref().map_err(Clone::clone)?.rows {
            row.value.as_ref().map_err(Clone::clone)?.iter().for_each(|value| visit(key, value));
        }
        Ok(())
    }
}

impl<V> Clone for TableView<V> {
    fn clone(&self) -> Self {
        TableView { rows: Arc::clone(&self.rows), _updater: Arc::clone(&self._updater) }
    }
}

impl<V> fmt::Debug for TableView<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}

/// Where and when a row's record was appended. Of two records of one key, the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub append_time: Timestamp,
    pub partition: u32,
    pub offset: Offset,
}

/// The bytes that a row is assumed to cost besides its key and value.
const ROW_BYTES: u64 = 100;

struct Row<V> {
    /// A value that cannot be decoded is an error until the key gets another.
    value: Result<Option<Arc<V>>>,
    version: Version,
    bytes: u64,
}

pub struct Rows<V> {
    rows: BTreeMap<Box<[u8]>, Row<V>>,
    /// The keys that were deleted since the last sweep, and in the round before that.
    tombstones: [Vec<Box<[u8]>>; 2],
    /// Each partition's start offset at the last sweep.
    starts: Vec<Offset>,
    bytes: u64,
}

impl<V> Default for Rows<V> {
    fn default() -> Rows<V> {
        Rows { rows: BTreeMap::new(), tombstones: Default::default(), starts: Vec::new(), bytes: 0 }
    }
}

impl<V> Rows<V> {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn get(&self, key: &[u8]) -> Result<Option<Arc<V>>> {
        self.rows.get(key).map_or(Ok(None), |row| row.value.clone())
    }

    /// Sets or deletes a key, unless it has a later version. `stored_bytes` is the encoded value's size.
    pub fn apply(
        &mut self,
        key: &[u8],
        value: Result<Option<V>>,
        stored_bytes: usize,
        version: Version,
    ) {
        if self.rows.get(key).is_some_and(|old| old.version > version) {
            return;
        }
        let is_gone = matches!(value, Ok(None));
        let bytes = ROW_BYTES + (key.len() + if is_gone { 0 } else { stored_bytes }) as u64;
        self.tombstones[0].extend(is_gone.then(|| key.into()));
        let row = Row { value: value.map(|it| it.map(Arc::new)), version, bytes };
        self.bytes += bytes;
        self.bytes -= self.rows.insert(key.into(), row).map_or(0, |old| old.bytes);
    }

    /// Drops old tombstones, and the rows whose records lie before `starts`, the partitions' start
    /// offsets. Since the last sweep, the caller must have looked up every partition's end and read
    /// that far.
    pub fn sweep(&mut self, starts: Vec<Offset>) {
        self.tombstones.swap(0, 1);
        for key in std::mem::take(&mut self.tombstones[0]) {
            if matches!(self.get(&key), Ok(None)) {
                self.bytes -= self.rows.remove(&key).map_or(0, |old| old.bytes);
            }
        }
        if starts != self.starts {
            self.rows.retain(|_, row| {
                let Version { partition, offset, .. } = row.version;
                let is_gone = starts.get(partition as usize).is_some_and(|start| offset < *start);
                self.bytes -= if is_gone { row.bytes } else { 0 };
                !is_gone
            });
            self.starts = starts;
        }
    }
}
