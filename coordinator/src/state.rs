//! State that is kept as the records of a compacted log.
//!
//! A handler looks at the state and returns [`Changes`]. The state changes only when those are
//! replayed, which is the same step whether they were just appended or read back at start-up.

use prost::Message;
use tidelog_protocol::batch::{Batch, Builder};
use tidelog_protocol::{Offset, Timestamp};

/// Compaction leaves only each key's last record, so the state must not depend on earlier ones.
pub trait Replay: Default {
    /// Sets or, with no value, deletes what `key` names.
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

/// A record that passed its checksum and still makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("it holds a record that this version cannot read ({0})")]
pub struct Unreadable(String);

impl Unreadable {
    pub fn because(reason: impl ToString) -> Unreadable {
        Unreadable(reason.to_string())
    }
}

/// Records that are stored together or not at all.
#[derive(Default)]
pub struct Changes {
    records: Builder,
    at: Offset,
}

impl Changes {
    /// Changes to a log that ends at this offset.
    pub fn at(end: Offset) -> Changes {
        Changes { records: Builder::default(), at: end }
    }

    /// A number above 0, and above that of any changes which the log has stored before.
    pub fn version(&self) -> u64 {
        self.at.0 + 1
    }

    pub fn put(&mut self, key: &[u8], value: &impl Message) {
        self.records.push(
            Timestamp(0),
            Some(key),
            Some(&value.encode_to_vec()),
            std::iter::empty(),
        );
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.records.push(Timestamp(0), Some(key), None, std::iter::empty());
    }

    pub fn len(&self) -> usize {
        self.records.count() as usize
    }

    pub fn into_batch(self) -> Option<Batch> {
        (self.records.count() > 0).then(|| self.records.into_batch())
    }
}
