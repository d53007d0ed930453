//! Windows of so many records. A key's open window is one entry, which only the end of the input closes early.

use super::{Outlets, Pane};
use crate::Result;
use crate::stream::aggregate::Aggregate;
use crate::stream::engine::{Item, Logic, Outbox, Store};
use crate::stream::time::END;
use crate::stream::{Data, codec};

pub struct Counts<K, T, A: Aggregate<T>> {
    pub records: u64,
    /// Whether the inputs have watermarks, by which records can be put in one order.
    pub is_ordered: bool,
    pub outlets: Outlets<K, T, A>,
}

impl<K: Data, T: Data, A: Aggregate<T>> Logic for Counts<K, T, A> {
    /// How many records it has, their earliest and latest times, and their aggregate.
    type Entry = (u64, i64, i64, A::State);

    fn must_wait(&self, _: &Item) -> bool {
        self.is_ordered
    }

    fn take(&self, item: Item, store: &mut Store<Self::Entry>, outbox: &mut Outbox) -> Result<()> {
        let (aggregate, value) = (&self.outlets.aggregate, codec::decode(item.value)?);
        let make = || (0, item.time, item.time, aggregate.start());
        let is_full = store.edit((item.key, END), make, |(records, start, end, state)| {
            (*records, *start, *end) = (*records + 1, item.time.min(*start), item.time.max(*end));
            aggregate.add(state, &value);
            *records == self.records
        })?;
        if is_full { self.expire(item.key, END, store, outbox) } else { Ok(()) }
    }

    fn expire(
        &self,
        key: &[u8],
        _: i64,
        store: &mut Store<Self::Entry>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let (_, start, end, state) = store.remove(key)?.expect("it has a deadline");
        self.outlets.close(Pane { key, start, end, time: end }, &state, outbox)
    }

    fn preview_every(&self) -> Option<i64> {
        self.outlets.early_every
    }

    fn preview(&self, key: &[u8], entry: &Self::Entry, outbox: &mut Outbox) -> Result<()> {
        let (_, start, end, ref state) = *entry;
        self.outlets.preview(Pane { key, start, end, time: end }, state, outbox)
    }
}
