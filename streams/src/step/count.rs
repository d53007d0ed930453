//! Count windows. A key's open window is one entry, which closes when it has enough records or when
//! the input ends.

use super::{KeyedWindow, WindowOutputs};
use crate::aggregate::Aggregate;
use crate::engine::{Collector, Context, KeyedRecord, Processor};
use crate::time::END_OF_INPUT;
use crate::{Data, Result, codec};

pub struct Counts<K, T, A: Aggregate<T>> {
    pub records: u64,
    /// Whether the inputs have watermarks, by which records can be put in one order.
    pub is_ordered: bool,
    pub outputs: WindowOutputs<K, T, A>,
}

impl<K: Data, T: Data, A: Aggregate<T>> Processor for Counts<K, T, A> {
    /// The number of records, their earliest and latest times, and their aggregate.
    type Entry = (u64, i64, i64, A::State);

    fn must_wait(&self, _: &KeyedRecord) -> bool {
        self.is_ordered
    }

    fn process(&self, record: KeyedRecord, cx: &mut Context<Self>) -> Result<()> {
        let (aggregate, value) = (&self.outputs.aggregate, codec::decode(record.value)?);
        let make = || (0, record.time, record.time, aggregate.start());
        let is_full =
            cx.store.edit((record.key, END_OF_INPUT), make, |(records, start, end, state)| {
                (*records, *start, *end) =
                    (*records + 1, record.time.min(*start), record.time.max(*end));
                aggregate.add(state, &value);
                *records == self.records
            })?;
        if is_full { self.expire(record.key, END_OF_INPUT, cx) } else { Ok(()) }
    }

    fn expire(&self, key: &[u8], _: i64, cx: &mut Context<Self>) -> Result<()> {
        let (_, start, end, state) = cx.store.remove(key)?.expect("an entry that is due exists");
        self.outputs.close(KeyedWindow { key, start, end, time: end }, &state, cx.out)
    }

    fn emit_early(&self, key: &[u8], entry: &Self::Entry, out: &mut Collector) -> Result<()> {
        let (_, start, end, ref state) = *entry;
        self.outputs.emit_early(KeyedWindow { key, start, end, time: end }, state, out)
    }
}
