//! State that is stored as the records of a compacted log, as Kafka stores `__consumer_offsets`.
//!
//! A handler reads the state, and writes records into [`Changes`] instead of changing the state
//! itself. The state changes only when those records are applied with [`Replay::apply`]. The same
//! code applies a record that was just appended and one that is read back at start-up, so a restart
//! always arrives at the same state.

use std::collections::BTreeMap;

use prost::Message;
use tidelog_protocol::batch::{Batch, Builder};
use tidelog_protocol::{Offset, Timestamp};

/// State that can be rebuilt from a log. Compaction keeps only the last record of each key, so the
/// state must not depend on a key's earlier records.
pub trait Replay: Default {
    /// Applies one record. A record without a value is a tombstone, and deletes what `key` names.
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable>;
}

/// Applies every record of `batch`.
pub fn apply_batch(state: &mut impl Replay, batch: &Batch) -> Result<(), Unreadable> {
    for record in batch.unpack(usize::MAX).map_err(Unreadable::because)?.iter() {
        let record = record.map_err(Unreadable::because)?;
        state.apply(record.key.unwrap_or_default(), record.value)?;
    }
    Ok(())
}

/// Decodes a record's value. A tombstone gives `None`.
pub(crate) fn decode<T: Message + Default>(value: Option<&[u8]>) -> Result<Option<T>, Unreadable> {
    value.map(T::decode).transpose().map_err(Unreadable::because)
}

/// Sets or removes an entry, and returns its old value.
pub(crate) fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

/// The error for a record that passed its checksum but cannot be decoded.
#[derive(Debug, thiserror::Error)]
#[error("it holds a record that this version cannot read ({0})")]
pub struct Unreadable(String);

impl Unreadable {
    pub fn because(reason: impl ToString) -> Unreadable {
        Unreadable(reason.to_string())
    }
}

/// The records of one change. They form one batch, so they are stored together or not at all.
#[derive(Default)]
pub struct Changes {
    records: Builder,
    log_end: Offset,
}

impl Changes {
    /// Starts a change to a log whose log end offset is `end`.
    pub fn at(end: Offset) -> Changes {
        Changes { records: Builder::default(), log_end: end }
    }

    /// A version number for this change. It is above 0, and above the version of every change that
    /// the log has stored before.
    pub fn version(&self) -> u64 {
        self.log_end.0 + 1
    }

    pub fn put(&mut self, key: &[u8], value: &impl Message) {
        let value = value.encode_to_vec();
        self.records.push(Timestamp(0), Some(key), Some(&value), std::iter::empty());
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.records.push(Timestamp(0), Some(key), None, std::iter::empty());
    }

    pub fn record_count(&self) -> usize {
        self.records.count() as usize
    }

    pub fn into_batch(self) -> Option<Batch> {
        (self.records.count() > 0).then(|| self.records.into_batch())
    }
}
