//! Sliding windows, of which tumbling ones are the case without overlap. Each window is an entry,
//! whose id is its start and its key.

use smallvec::SmallVec;

use super::{Outlets, Pane, send_late};
use crate::Result;
use crate::stream::aggregate::Aggregate;
use crate::stream::engine::{Item, Logic, Outbox, Store};
use crate::stream::time::after;
use crate::stream::{Data, codec};

pub struct Sliding<K, T, A: Aggregate<T>> {
    pub size: i64,
    pub every: i64,
    pub outlets: Outlets<K, T, A>,
}

impl<K, T, A: Aggregate<T>> Sliding<K, T, A> {
    fn pane<'a>(&self, id: &'a [u8]) -> Pane<'a> {
        let (start, key) = id.split_first_chunk().expect("an id begins with a start");
        let start = i64::from_be_bytes(*start);
        let end = after(start, self.size);
        Pane { key, start, end, time: end - 1 }
    }
}

impl<K: Data, T: Data, A: Aggregate<T>> Logic for Sliding<K, T, A> {
    type Entry = A::State;

    #[inline]
    fn take(&self, item: Item, store: &mut Store<A::State>, outbox: &mut Outbox) -> Result<()> {
        let newest = item.time.saturating_sub(item.time.rem_euclid(self.every));
        let is_open = |start: &i64| start.saturating_add(self.size) > item.time.max(item.mark);
        if !is_open(&newest) {
            return send_late(&self.outlets.late, item, outbox);
        }
        let (aggregate, value) = (&self.outlets.aggregate, codec::decode::<T>(item.value)?);
        let mut id = SmallVec::<[u8; 64]>::from_slice(&[0; 8]);
        id.extend_from_slice(item.key);
        let starts = std::iter::successors(Some(newest), |start| start.checked_sub(self.every));
        for start in starts.take_while(is_open) {
            id[..8].copy_from_slice(&start.to_be_bytes());
            let entry = (&*id, after(start, self.size));
            store.edit(entry, || aggregate.start(), |state| aggregate.add(state, &value))?;
        }
        Ok(())
    }

    fn expire(
        &self,
        id: &[u8],
        _: i64,
        store: &mut Store<A::State>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let state = store.remove(id)?.expect("it has a deadline");
        self.outlets.close(self.pane(id), &state, outbox)
    }

    fn preview_every(&self) -> Option<i64> {
        self.outlets.early_every
    }

    fn preview(&self, id: &[u8], state: &A::State, outbox: &mut Outbox) -> Result<()> {
        self.outlets.preview(self.pane(id), state, outbox)
    }
}
