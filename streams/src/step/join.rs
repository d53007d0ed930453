//! A windowed join of two streams.
//!
//! A record is paired with the buffered records of the other side, and is then buffered itself for
//! those still to come. A record that is behind its watermark is late, because a partner may
//! already have been emitted as unmatched.
//!
//! Time is cut into buckets as wide as the join window, so a record's partners lie in at most two
//! buckets. The records of one key, side and bucket form a *chain* of *chunks*. Each chunk is one
//! entry, which keeps entries small however busy the key is.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::send_late;
use crate::engine::{Collector, Context, Downstream, KeyedRecord, Processor, Store};
use crate::time::after;
use crate::{Data, Result, Within, codec};

/// A chunk is full at this many records, or this many bytes.
const CHUNK_RECORDS: usize = 32;
const CHUNK_BYTES: usize = 64 << 10;

pub struct Join<K, L, R> {
    pub within: Within,
    /// The index of the first upstream node that belongs to the right side.
    pub first_right: u32,
    /// For the left and the right side, whether a record without a partner is emitted.
    pub emits_unmatched: [bool; 2],
    pub rows: Downstream<(K, Option<L>, Option<R>)>,
    pub late_left: Downstream<L>,
    pub late_right: Downstream<R>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chunk {
    /// The number of the chain's last chunk. Only the first chunk keeps it up to date.
    last: u32,
    records: Vec<Buffered>,
}

/// A record's time, whether it is to be emitted as unmatched, and its value. It is a tuple because
/// it is stored as an array.
#[derive(Serialize, Deserialize)]
struct Buffered(i64, bool, ByteBuf);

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

    /// The watermark at which no partner can arrive any more for a record at `time`.
    fn deadline(&self, is_right: bool, time: i64) -> i64 {
        after(time, self.reach(is_right).1 + 1)
    }

    /// The watermark at which no record of `chain` can find a partner any more.
    fn expiry(&self, chain: Chain) -> i64 {
        let last = chain.bucket.saturating_mul(self.width()).saturating_add(self.width() - 1);
        self.deadline(chain.is_right, last)
    }

    /// A chunk falls due when its first unmatched record has to be emitted, or else when it
    /// expires.
    fn due(&self, chain: Chain, chunk: &Chunk) -> i64 {
        let unmatched = chunk.records.iter().filter(|it| it.1).map(|it| it.0).min();
        unmatched.map_or_else(|| self.expiry(chain), |time| self.deadline(chain.is_right, time))
    }

    /// Emits a record of `chain`, with its partner if it has one.
    fn emit(
        &self,
        chain: Chain,
        pair: (&[u8], Option<&[u8]>),
        time: i64,
        out: &mut Collector,
    ) -> Result<()> {
        let (left, right) =
            if chain.is_right { (pair.1, Some(pair.0)) } else { (Some(pair.0), pair.1) };
        let (left, right) = (left.map(codec::decode), right.map(codec::decode));
        let row = (codec::decode(chain.key)?, left.transpose()?, right.transpose()?);
        self.rows.emit(row, time, out)
    }

    /// Emits a row for each partner of `record` in `chain`. Returns true if there was any.
    fn pair(&self, record: KeyedRecord, chain: Chain, cx: &mut Context<Self>) -> Result<bool> {
        let Some(last) = cx.store.get(&chain.id(0))?.map(|first| first.last) else {
            return Ok(false);
        };
        let (back, forth) = self.reach(!chain.is_right);
        let near = record.time.saturating_sub(back)..=record.time.saturating_add(forth);
        let mut has_any = false;
        for id in (0..=last).map(|chunk| chain.id(chunk)) {
            let Some(chunk) = cx.store.get(&id)? else { continue };
            let mut had_unmatched = false;
            for Buffered(time, is_unmatched, value) in
                chunk.records.iter().filter(|it| near.contains(&it.0))
            {
                self.emit(chain, (value, Some(record.value)), record.time.max(*time), cx.out)?;
                (has_any, had_unmatched) = (true, had_unmatched || *is_unmatched);
            }
            if had_unmatched {
                self.change(&id, cx.store, |chunk| {
                    chunk.records.iter_mut().for_each(|it| it.1 &= !near.contains(&it.0));
                })?;
            }
        }
        Ok(has_any)
    }

    fn buffer(&self, record: Buffered, chain: Chain, store: &mut Store<Chunk>) -> Result<()> {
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

impl<K: Data, L: Data, R: Data> Processor for Join<K, L, R> {
    type Entry = Chunk;

    fn process(&self, record: KeyedRecord, cx: &mut Context<Self>) -> Result<()> {
        let is_right = record.origin.0 >= self.first_right;
        match (record.time < record.watermark, is_right) {
            (true, false) => return send_late(&self.late_left, record, cx.out),
            (true, true) => return send_late(&self.late_right, record, cx.out),
            (false, _) => {}
        }
        let ((back, forth), key) = (self.reach(is_right), record.key);
        let bucket = |time: i64| time.div_euclid(self.width());
        let mut is_unmatched = self.emits_unmatched[usize::from(is_right)];
        for bucket in
            bucket(record.time.saturating_sub(back))..=bucket(record.time.saturating_add(forth))
        {
            is_unmatched &= !self.pair(record, Chain { is_right: !is_right, bucket, key }, cx)?;
        }
        let buffered = Buffered(record.time, is_unmatched, ByteBuf::from(record.value));
        self.buffer(buffered, Chain { is_right, bucket: bucket(record.time), key }, cx.store)
    }

    fn expire(&self, id: &[u8], due: i64, cx: &mut Context<Self>) -> Result<()> {
        let chain = Chain::of(id);
        let is_due = |it: &Buffered| it.1 && self.deadline(chain.is_right, it.0) <= due;
        let chunk = cx.store.get(id)?.expect("an entry that is due exists");
        for Buffered(time, _, value) in chunk.records.iter().filter(|it| is_due(it)) {
            self.emit(chain, (value, None), *time, cx.out)?;
        }
        if due >= self.expiry(chain) {
            return cx.store.remove(id).map(drop);
        }
        self.change(id, cx.store, |chunk| {
            chunk.records.iter_mut().for_each(|it| it.1 &= !is_due(it))
        })
    }

    fn lag(&self) -> i64 {
        self.within.before.max(self.within.after)
    }
}
