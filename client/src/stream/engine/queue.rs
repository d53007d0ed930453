//! Records that a shard has been given and has not taken yet. They are state like any other.

use serde_bytes::ByteBuf;

use super::parcel::{Item, Origin};
use super::store::Store;
use crate::Result;

/// A record's origin, time, mark, key and value.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Queued(Origin, i64, i64, ByteBuf, ByteBuf);

impl Queued {
    pub fn item(&self) -> Item<'_> {
        let Queued(origin, time, mark, key, value) = self;
        Item { origin: *origin, time: *time, mark: *mark, key, value }
    }
}

/// Records leave by their rank, and within one by their number.
pub type Rank = (i64, Origin);

pub struct Queue(pub Store<Queued>);

impl Queue {
    pub fn push(&mut self, (mark, origin): Rank, number: u64, item: Item) -> Result<()> {
        let id = u128::from(origin.0) << 96 | u128::from(origin.1) << 64 | u128::from(number);
        let record = || {
            Queued(
                item.origin,
                item.time,
                item.mark,
                ByteBuf::from(item.key),
                ByteBuf::from(item.value),
            )
        };
        self.0.edit((&id.to_be_bytes(), mark), record, |_| ())
    }

    pub fn first_rank(&self) -> Result<Option<Rank>> {
        Ok(self.0.first_due()?.map(|(mark, id)| {
            let id = u128::from_be_bytes(*id.first_chunk().expect("an id has 16 bytes"));
            (mark, Origin((id >> 96) as u32, (id >> 64) as u32))
        }))
    }

    pub fn pop(&mut self) -> Result<Option<Queued>> {
        self.0.first_due()?.map_or(Ok(None), |(_, id)| self.0.remove(&id))
    }
}
