//! A windowed join of two streams.
//!
//! A record is paired with those of the other side that came before it, and then kept for those that come after.
//! One that is behind its mark is late, since a partner may already have been given up as alone.
//!
//! Time is cut into buckets as wide as the window, so partners lie in at most two. A key's records of one
//! side and bucket fill a chain of entries, which keeps each small however busy the key is.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::send_late;
use crate::Result;
use crate::stream::engine::{Item, Link, Logic, Outbox, Store};
use crate::stream::time::after;
use crate::stream::{Data, Within, codec};

/// A chunk is full at this many records, or this many bytes.
const CHUNK_RECORDS: usize = 32;
const CHUNK_BYTES: usize = 64 << 10;

pub struct Join<K, L, R> {
    pub within: Within,
    /// The feeders from this one on are the right side's.
    pub first_right: u32,
    /// Whether a record of the left, and of the right, comes out alone if it finds no partner.
    pub keeps: [bool; 2],
    pub rows: Link<(K, Option<L>, Option<R>)>,
    pub late_left: Link<L>,
    pub late_right: Link<R>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chunk {
    /// In a chain's first chunk, the number of its last.
    last: u32,
    records: Vec<Kept>,
}

/// A record's time, whether it is still to come out alone, and its value.
#[derive(Serialize, Deserialize)]
struct Kept(i64, bool, ByteBuf);

#[derive(Clone, Copy)]
struct Chain<'a> {
    is_right: bool,
    bucket: i64,
    key: &'a [u8],
}

impl<'a> Chain<'a> {
    fn id(self, chunk: u32) -> Vec<u8> {
        let side = [u8::from(self.is_right)];
        [&side[..], &self.bucket.to_be_bytes(), &chunk.to_be_bytes(), self.key].concat()
    }

    fn of(id: &'a [u8]) -> Chain<'a> {
        let bucket = i64::from_be_bytes(*id[1..].first_chunk().expect("an id has a bucket"));
        Chain { is_right: id[0] == 1, bucket, key: &id[13..] }
    }
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.records.len() >= CHUNK_RECORDS
            || self.records.iter().map(|it| it.2.len()).sum::<usize>() >= CHUNK_BYTES
    }
}

impl<K: Data, L: Data, R: Data> Join<K, L, R> {
    fn width(&self) -> i64 {
        self.within.before + self.within.after + 1
    }

    /// How far before and after a record of this side its partners may lie.
    fn reach(&self, is_right: bool) -> (i64, i64) {
        let Within { before, after } = self.within;
        if is_right { (after, before) } else { (before, after) }
    }

    /// When no partner can come any more.
    fn deadline(&self, is_right: bool, time: i64) -> i64 {
        after(time, self.reach(is_right).1 + 1)
    }

    fn expiry(&self, chain: Chain) -> i64 {
        let last = chain.bucket.saturating_mul(self.width()).saturating_add(self.width() - 1);
        self.deadline(chain.is_right, last)
    }

    fn due(&self, chain: Chain, chunk: &Chunk) -> i64 {
        let lonely = chunk.records.iter().filter(|it| it.1).map(|it| it.0).min();
        lonely.map_or_else(|| self.expiry(chain), |time| self.deadline(chain.is_right, time))
    }

    /// Sends out a record of `chain`, with its partner if it has one.
    fn emit(
        &self,
        chain: Chain,
        pair: (&[u8], Option<&[u8]>),
        time: i64,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let (left, right) =
            if chain.is_right { (pair.1, Some(pair.0)) } else { (Some(pair.0), pair.1) };
        let (left, right) = (left.map(codec::decode), right.map(codec::decode));
        self.rows.emit(
            (codec::decode(chain.key)?, left.transpose()?, right.transpose()?),
            time,
            outbox,
        )
    }

    /// Pairs `item` with its partners in `chain`, and tells whether it has any there.
    fn pair(
        &self,
        item: Item,
        chain: Chain,
        store: &mut Store<Chunk>,
        outbox: &mut Outbox,
    ) -> Result<bool> {
        let Some(last) = store.get(&chain.id(0))?.map(|first| first.last) else { return Ok(false) };
        let (back, forth) = self.reach(!chain.is_right);
        let near = item.time.saturating_sub(back)..=item.time.saturating_add(forth);
        let mut has_any = false;
        for id in (0..=last).map(|chunk| chain.id(chunk)) {
            let Some(chunk) = store.get(&id)? else { continue };
            let mut was_lonely = false;
            for Kept(time, is_lonely, value) in
                chunk.records.iter().filter(|it| near.contains(&it.0))
            {
                self.emit(chain, (value, Some(item.value)), item.time.max(*time), outbox)?;
                (has_any, was_lonely) = (true, was_lonely || *is_lonely);
            }
            if was_lonely {
                self.change(&id, store, |chunk| {
                    chunk.records.iter_mut().for_each(|it| it.1 &= !near.contains(&it.0));
                })?;
            }
        }
        Ok(has_any)
    }

    fn keep(&self, record: Kept, chain: Chain, store: &mut Store<Chunk>) -> Result<()> {
        let first = chain.id(0);
        let mut last = store.get(&first)?.map_or(0, |first| first.last);
        if store.get(&chain.id(last))?.is_some_and(Chunk::is_full) {
            last += 1;
            self.change(&first, store, |first| first.last = last)?;
        }
        self.change(&chain.id(last), store, |chunk| chunk.records.push(record))
    }

    fn change(
        &self,
        id: &[u8],
        store: &mut Store<Chunk>,
        change: impl FnOnce(&mut Chunk),
    ) -> Result<()> {
        let chain = Chain::of(id);
        let due = store.edit((id, self.expiry(chain)), Chunk::default, |chunk| {
            change(chunk);
            self.due(chain, chunk)
        })?;
        store.reschedule(id, due);
        Ok(())
    }
}

impl<K: Data, L: Data, R: Data> Logic for Join<K, L, R> {
    type Entry = Chunk;

    fn take(&self, item: Item, store: &mut Store<Chunk>, outbox: &mut Outbox) -> Result<()> {
        let is_right = item.origin.0 >= self.first_right;
        match (item.time < item.mark, is_right) {
            (true, false) => return send_late(&self.late_left, item, outbox),
            (true, true) => return send_late(&self.late_right, item, outbox),
            (false, _) => {}
        }
        let ((back, forth), key) = (self.reach(is_right), item.key);
        let bucket = |time: i64| time.div_euclid(self.width());
        let mut is_lonely = self.keeps[usize::from(is_right)];
        for bucket in
            bucket(item.time.saturating_sub(back))..=bucket(item.time.saturating_add(forth))
        {
            is_lonely &=
                !self.pair(item, Chain { is_right: !is_right, bucket, key }, store, outbox)?;
        }
        let record = Kept(item.time, is_lonely, ByteBuf::from(item.value));
        self.keep(record, Chain { is_right, bucket: bucket(item.time), key }, store)
    }

    fn expire(
        &self,
        id: &[u8],
        due: i64,
        store: &mut Store<Chunk>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let chain = Chain::of(id);
        let is_due = |it: &Kept| it.1 && self.deadline(chain.is_right, it.0) <= due;
        let chunk = store.get(id)?.expect("it has a deadline");
        for Kept(time, _, value) in chunk.records.iter().filter(|it| is_due(it)) {
            self.emit(chain, (value, None), *time, outbox)?;
        }
        if due >= self.expiry(chain) {
            return store.remove(id).map(drop);
        }
        self.change(id, store, |chunk| chunk.records.iter_mut().for_each(|it| it.1 &= !is_due(it)))
    }

    fn lag(&self) -> i64 {
        self.within.before.max(self.within.after)
    }
}
