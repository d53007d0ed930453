//! An aggregate over all time. Each key is one entry, whose new value is emitted with each commit
//! that changes it.

use crate::aggregate::Aggregate;
use crate::engine::{Collector, Context, Downstream, KeyedRecord, Processor};
use crate::time::NEVER;
use crate::{Data, Result, codec};

pub struct Running<K, T, A: Aggregate<T>> {
    pub aggregate: A,
    pub changes: Downstream<(K, A::Output)>,
    pub input: std::marker::PhantomData<fn(T)>,
}

impl<K: Data, T: Data, A: Aggregate<T>> Processor for Running<K, T, A> {
    /// The latest time of its records, and their aggregate.
    type Entry = (i64, A::State);

    fn process(&self, record: KeyedRecord, cx: &mut Context<Self>) -> Result<()> {
        let value = codec::decode(record.value)?;
        let make = || (record.time, self.aggregate.start());
        cx.store.edit((record.key, NEVER), make, |(time, state)| {
            *time = record.time.max(*time);
            self.aggregate.add(state, &value);
        })
    }

    fn expire(&self, _: &[u8], _: i64, _: &mut Context<Self>) -> Result<()> {
        unreachable!("no entry has a deadline")
    }

    fn emit_early(&self, key: &[u8], entry: &Self::Entry, out: &mut Collector) -> Result<()> {
        let (time, state) = entry;
        self.changes.emit((codec::decode(key)?, self.aggregate.finish(state)), *time, out)
    }
}
