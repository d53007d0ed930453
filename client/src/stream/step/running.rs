//! An aggregate over all time. A key is one entry, whose new value comes out with each commit that changes it.

use crate::Result;
use crate::stream::aggregate::Aggregate;
use crate::stream::engine::{Item, Link, Logic, Outbox, Store};
use crate::stream::time::NEVER;
use crate::stream::{Data, codec};

pub struct Running<K, T, A: Aggregate<T>> {
    pub aggregate: A,
    pub changes: Link<(K, A::Output)>,
    pub input: std::marker::PhantomData<fn(T)>,
}

impl<K: Data, T: Data, A: Aggregate<T>> Logic for Running<K, T, A> {
    /// The latest time of its records, and their aggregate.
    type Entry = (i64, A::State);

    fn take(&self, item: Item, store: &mut Store<Self::Entry>, _: &mut Outbox) -> Result<()> {
        let value = codec::decode(item.value)?;
        let make = || (item.time, self.aggregate.start());
        store.edit((item.key, NEVER), make, |(time, state)| {
            *time = item.time.max(*time);
            self.aggregate.add(state, &value);
        })
    }

    fn expire(&self, _: &[u8], _: i64, _: &mut Store<Self::Entry>, _: &mut Outbox) -> Result<()> {
        unreachable!("no entry has a deadline")
    }

    fn preview_every(&self) -> Option<i64> {
        Some(0)
    }

    fn preview(&self, key: &[u8], (time, state): &Self::Entry, outbox: &mut Outbox) -> Result<()> {
        self.changes.emit((codec::decode(key)?, self.aggregate.finish(state)), *time, outbox)
    }
}
