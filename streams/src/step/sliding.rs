//! Sliding windows, of which tumbling ones are the case without overlap. Each window is an entry,
//! whose id is its start and its key.

use smallvec::SmallVec;

use super::{KeyedWindow, WindowOutputs, send_late};
use crate::aggregate::Aggregate;
use crate::engine::{Collector, Context, KeyedRecord, Processor};
use crate::time::after;
use crate::{Data, Result, codec};

pub struct Sliding<K, T, A: Aggregate<T>> {
    pub size: i64,
    pub every: i64,
    pub outputs: WindowOutputs<K, T, A>,
}

impl<K, T, A: Aggregate<T>> Sliding<K, T, A> {
    fn window<'a>(&self, id: &'a [u8]) -> KeyedWindow<'a> {
        let (start, key) = id.split_first_chunk().expect("an id begins with a start");
        let start = i64::from_be_bytes(*start);
        let end = after(start, self.size);
        KeyedWindow { key, start, end, time: end - 1 }
    }
}

impl<K: Data, T: Data, A: Aggregate<T>> Processor for Sliding<K, T, A> {
    type Entry = A::State;

    #[inline]
    fn process(&self, record: KeyedRecord, cx: &mut Context<Self>) -> Result<()> {
        let newest = record.time.saturating_sub(record.time.rem_euclid(self.every));
        let is_open =
            |start: &i64| start.saturating_add(self.size) > record.time.max(record.watermark);
        if !is_open(&newest) {
            return send_late(&self.outputs.late, record, cx.out);
        }
        let (aggregate, value) = (&self.outputs.aggregate, codec::decode::<T>(record.value)?);
        let mut id = SmallVec::<[u8; 64]>::from_slice(&[0; 8]);
        id.extend_from_slice(record.key);
        let starts = std::iter::successors(Some(newest), |start| start.checked_sub(self.every));
        for start in starts.take_while(is_open) {
            id[..8].copy_from_slice(&start.to_be_bytes());
            let entry = (&*id, after(start, self.size));
            cx.store.edit(entry, || aggregate.start(), |state| aggregate.add(state, &value))?;
        }
        Ok(())
    }

    fn expire(&self, id: &[u8], _: i64, cx: &mut Context<Self>) -> Result<()> {
        let state = cx.store.remove(id)?.expect("an entry that is due exists");
        self.outputs.close(self.window(id), &state, cx.out)
    }

    fn emit_early(&self, id: &[u8], state: &A::State, out: &mut Collector) -> Result<()> {
        self.outputs.emit_early(self.window(id), state, out)
    }
}
