//! Records that a shard has received but not processed yet. They are kept in a store, so they are
//! logged and restored like any other state.

use serde_bytes::ByteBuf;

use super::shuffle::{KeyedRecord, Origin};
use super::store::Store;
use crate::Result;

/// A record's origin, time, watermark, key and value. It is a tuple because it is stored as an
/// array.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Queued(Origin, i64, i64, ByteBuf, ByteBuf);

impl Queued {
    pub fn item(&self) -> KeyedRecord<'_> {
        let Queued(origin, time, watermark, key, value) = self;
        KeyedRecord { origin: *origin, time: *time, watermark: *watermark, key, value }
    }
}

/// A watermark and an origin. Records leave a queue in this order, and by their numbers within one
/// rank.
pub type Rank = (i64, Origin);

pub struct Queue(pub Store<Queued>);

impl Queue {
    pub fn push(&mut self, rank: Rank, number: u64, record: KeyedRecord) -> Result<()> {
        let (due, Origin(upstream, partition)) = rank;
        let id = u128::from(upstream) << 96 | u128::from(partition) << 64 | u128::from(number);
        let KeyedRecord { origin, time, watermark, key, value } = record;
        let make = || Queued(origin, time, watermark, ByteBuf::from(key), ByteBuf::from(value));
        self.0.edit((&id.to_be_bytes(), due), make, |_| ())
    }

    pub fn first_rank(&self) -> Result<Option<Rank>> {
        Ok(self.0.first_due()?.map(|(watermark, id)| {
            let id = u128::from_be_bytes(*id.first_chunk().expect("an id has 16 bytes"));
            (watermark, Origin((id >> 96) as u32, (id >> 64) as u32))
        }))
    }

    pub fn pop(&mut self) -> Result<Option<Queued>> {
        self.0.first_due()?.map_or(Ok(None), |(_, id)| self.0.remove(&id))
    }
}
