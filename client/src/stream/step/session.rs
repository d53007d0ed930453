//! Session windows. A key's open sessions are one entry, in order of time.
//!
//! A session closes once the watermark is more than the gap past its last record. A record is late if a session of
//! its own would have closed, and it lies in no other that is still open.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Outlets, Pane, send_late};
use crate::Result;
use crate::stream::aggregate::Aggregate;
use crate::stream::engine::{Item, Logic, Outbox, Store};
use crate::stream::time::after;
use crate::stream::{Data, codec};

/// The first and last times of each, and its aggregate.
type Open<S> = VecDeque<(i64, i64, S)>;

pub struct Sessions<K, T, A: Aggregate<T>> {
    pub gap: i64,
    pub outlets: Outlets<K, T, A>,
}

impl<K, T, A: Aggregate<T>> Sessions<K, T, A> {
    fn due(&self, last: i64) -> i64 {
        after(last, self.gap + 1)
    }

    /// The sessions that lie within the gap of `time`. There are at most two.
    fn near(&self, open: &Open<A::State>, time: i64) -> Range<usize> {
        open.partition_point(|(_, last, _)| last.saturating_add(self.gap) < time)
            ..open.partition_point(|(first, ..)| *first <= time.saturating_add(self.gap))
    }

    fn add(&self, open: &mut Open<A::State>, time: i64, value: &T) {
        let (aggregate, near) = (&self.outlets.aggregate, self.near(open, time));
        if near.is_empty() {
            open.insert(near.start, (time, time, aggregate.start()));
        }
        let bridged = if near.len() == 2 { open.remove(near.start + 1) } else { None };
        let (first, last, state) = &mut open[near.start];
        (*first, *last) = (time.min(*first), time.max(*last));
        aggregate.add(state, value);
        if let Some((_, end, later)) = bridged {
            *last = end;
            aggregate.merge(state, later);
        }
    }
}

impl<K: Data, T: Data, A: Aggregate<T>> Logic for Sessions<K, T, A> {
    type Entry = Open<A::State>;

    /// A record that is behind its mark may or may not find its session open.
    fn must_wait(&self, item: &Item) -> bool {
        item.time < item.mark
    }

    fn take(&self, item: Item, store: &mut Store<Self::Entry>, outbox: &mut Outbox) -> Result<()> {
        let due = self.due(item.time);
        if due <= item.mark
            && store.get(item.key)?.is_none_or(|open| self.near(open, item.time).is_empty())
        {
            return send_late(&self.outlets.late, item, outbox);
        }
        let value = codec::decode(item.value)?;
        let first_end = store.edit((item.key, due), Open::new, |open| {
            self.add(open, item.time, &value);
            open[0].1
        })?;
        store.reschedule(item.key, self.due(first_end));
        Ok(())
    }

    fn expire(
        &self,
        key: &[u8],
        due: i64,
        store: &mut Store<Self::Entry>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let take_first = |open: &mut Self::Entry| (open.pop_front(), open.front().map(|it| it.1));
        let (closed, next_end) = store.edit((key, due), Open::new, take_first)?;
        match next_end {
            Some(end) => store.reschedule(key, self.due(end)),
            None => drop(store.remove(key)?),
        }
        let (start, end, state) = closed.expect("an entry has a session");
        self.outlets.close(Pane { key, start, end, time: end }, &state, outbox)
    }

    fn preview_every(&self) -> Option<i64> {
        self.outlets.early_every
    }

    fn preview(&self, key: &[u8], open: &Self::Entry, outbox: &mut Outbox) -> Result<()> {
        open.iter().try_for_each(|&(start, end, ref state)| {
            self.outlets.preview(Pane { key, start, end, time: end }, state, outbox)
        })
    }

    fn lag(&self) -> i64 {
        self.gap
    }
}
