//! Session windows. A key's open sessions are one entry, in order of time.
//!
//! A session closes once the watermark is more than the gap past its last record. A record is late
//! if a session of its own would already have closed, and it belongs to no session that is still
//! open.

use std::collections::VecDeque;
use std::ops::Range;

use super::{KeyedWindow, WindowOutputs, send_late};
use crate::aggregate::Aggregate;
use crate::engine::{Collector, Context, KeyedRecord, Processor};
use crate::time::after;
use crate::{Data, Result, codec};

/// A key's open sessions, each with its first time, its last time and its aggregate.
type Open<S> = VecDeque<(i64, i64, S)>;

pub struct Sessions<K, T, A: Aggregate<T>> {
    pub gap: i64,
    pub outputs: WindowOutputs<K, T, A>,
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
        let (aggregate, near) = (&self.outputs.aggregate, self.near(open, time));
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

impl<K: Data, T: Data, A: Aggregate<T>> Processor for Sessions<K, T, A> {
    type Entry = Open<A::State>;

    /// Whether a record behind its watermark finds its session still open depends on the order of
    /// records.
    fn must_wait(&self, record: &KeyedRecord) -> bool {
        record.time < record.watermark
    }

    fn process(&self, record: KeyedRecord, cx: &mut Context<Self>) -> Result<()> {
        let due = self.due(record.time);
        if due <= record.watermark
            && cx.store.get(record.key)?.is_none_or(|open| self.near(open, record.time).is_empty())
        {
            return send_late(&self.outputs.late, record, cx.out);
        }
        let value = codec::decode(record.value)?;
        let first_end = cx.store.edit((record.key, due), Open::new, |open| {
            self.add(open, record.time, &value);
            open[0].1
        })?;
        cx.store.reschedule(record.key, self.due(first_end));
        Ok(())
    }

    fn expire(&self, key: &[u8], due: i64, cx: &mut Context<Self>) -> Result<()> {
        let take_first = |open: &mut Self::Entry| (open.pop_front(), open.front().map(|it| it.1));
        let (closed, next_end) = cx.store.edit((key, due), Open::new, take_first)?;
        match next_end {
            Some(end) => cx.store.reschedule(key, self.due(end)),
            None => drop(cx.store.remove(key)?),
        }
        let (start, end, state) = closed.expect("an entry has a session");
        self.outputs.close(KeyedWindow { key, start, end, time: end }, &state, cx.out)
    }

    fn emit_early(&self, key: &[u8], open: &Self::Entry, out: &mut Collector) -> Result<()> {
        open.iter().try_for_each(|&(start, end, ref state)| {
            self.outputs.emit_early(KeyedWindow { key, start, end, time: end }, state, out)
        })
    }

    fn lag(&self) -> i64 {
        self.gap
    }
}
