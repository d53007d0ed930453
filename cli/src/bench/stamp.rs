//! A header that holds a record's run and number, so that a reader can recognise its own records.

use tidelog_client::Record;

pub const HEADER: &str = "bench";

#[derive(Clone, Copy)]
pub struct Run(u64);

impl Run {
    pub fn random() -> Run {
        Run(fastrand::u64(..))
    }

    /// The header's value for record number `index`.
    pub fn stamp(self, index: u64) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(index)).to_be_bytes()
    }

    /// A record's number, if it is of this run.
    pub fn index_of(self, record: &Record) -> Option<u64> {
        let (_, stamp) = record.headers().find(|&(name, _)| name == HEADER)?;
        let index = stamp?.strip_prefix(&self.0.to_be_bytes())?;
        Some(u64::from_be_bytes(index.try_into().ok()?))
    }

    /// A name for a group that no other run uses.
    pub fn group_name(self, number: u32) -> String {
        format!("bench-{:016x}-{number}", self.0)
    }
}
