//! An aggregate over all time. Each key is one entry, whose new value is emitted with each commit
//! that changes it.

use crate::aggregate::Aggregate;
use crate::engine::{Collector, Downstream, KeyedRecord, Processor, Store};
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

    fn process(
        &self,
        record: KeyedRecord,
        store: &mut Store<Self::Entry>,
        _: &mut Collector,
    ) -> Result<()> {
        let value = codec::decode(record.value)?;
        let make = || (record.time, self.aggregate.start());
        store.edit((record.key, NEVER), make, |(time, state)| {
            *time = record.time.max(*time);
            self.aggregate.add(state, &value);
        })
    }

    fn expire(
        &self,
        _: &[u8],
        _: i64,
        _: &mut Store<Self::Entry>,
        _: &mut Collector,
    ) -> Result<()> {
        unreachable!("no entry has a deadline")
    }

    fn early_every(&self) -> Option<i64> {
        Some(0)
    }

    fn emit_early(
        &self,
        key: &[u8],
        (time, state): &Self::Entry,
        out: &mut Collector,
    ) -> Result<()> {
        self.changes.emit((codec::decode(key)?, self.aggregate.finish(state)), *time, out)
    }
}
