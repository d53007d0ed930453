//! One shard of a step: the state of some of its keys, and the watermark that closes their windows.
//!
//! Origins interleave differently in every run. Most records have the same effect in any order, and
//! are taken as they come. The others wait, and are taken in the order of their marks, and then of their
//! origins, as if all had come through one partition.
//!
//! In the changelog, the first byte of a key says what it holds:
//!
//! | Key | Value, in MessagePack |
//! |---|---|
//! | `h` | The watermarks, and how many records have had to wait |
//! | `e`, id | An entry's deadline, and the entry |
//! | `w`, feeder, partition, number | A waiting record's mark, and its time, key and value |

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde_bytes::ByteBuf;

use super::parcel::{Item, Origin, Parcel};
use super::store::{Id, Store};
use super::{Outbox, Watermarks};
use crate::stream::time::{DAWN, END};
use crate::stream::{Data, codec};
use crate::{ErrorKind, Result};

const HEADER: u8 = b'h';
const ENTRY: u8 = b'e';
const WAITING: u8 = b'w';
/// Early results come before their time once this many entries have changed.
const MAX_UNPREVIEWED: usize = 100_000;
/// What closing an entry counts for against the size of a commit, whether or not it writes anything.
const EXPIRY_BYTES: usize = 64;

/// Takes a key of the changelog, and a value or a tombstone.
pub type Log<'a> = dyn FnMut(Vec<u8>, Option<Vec<u8>>) + 'a;

/// What one kind of step does. It keeps nothing outside its store.
pub trait Logic: Send + Sync + 'static {
    type Entry: Data;

    /// Whether what becomes of a record depends on which others have come before it.
    fn must_wait(&self, _: &Item) -> bool {
        false
    }

    fn take(&self, item: Item, store: &mut Store<Self::Entry>, outbox: &mut Outbox) -> Result<()>;

    /// Deals with an entry that has fallen `due`, and removes it or gives it a later deadline.
    fn expire(
        &self,
        id: &[u8],
        due: i64,
        store: &mut Store<Self::Entry>,
        outbox: &mut Outbox,
    ) -> Result<()>;

    /// How many milliseconds lie between early results, if there are any.
    fn preview_every(&self) -> Option<i64> {
        None
    }

    fn preview(&self, _id: &[u8], _: &Self::Entry, _: &mut Outbox) -> Result<()> {
        Ok(())
    }

    /// How far behind the watermark the time of a result that is still to come may be.
    fn lag(&self) -> i64 {
        0
    }
}

/// A shard of any kind of step.
pub trait Shard: Send {
    fn take(&mut self, parcel: &Parcel, outbox: &mut Outbox) -> Result<()>;

    /// Does what has fallen due, until the outbox is full. Tells whether that was all.
    fn advance(&mut self, now: i64, outbox: &mut Outbox) -> Result<bool>;

    /// The watermark of its results as of the last complete advance, and whether it is idle.
    fn output(&self) -> (i64, bool);

    /// Forgets what has changed, after telling it to the log if there is one.
    fn save(&mut self, log: Option<&mut Log>) -> Result<()>;

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// Whether it has never been saved.
    fn is_new(&self) -> bool;

    /// How many entries have changed since the last save.
    fn changed(&self) -> usize;

    fn resident(&self) -> usize;

    fn spill(&mut self, folder: &Path) -> Result<()>;
}

type Waiting = (i64, ByteBuf, ByteBuf);

pub struct ShardOf<L: Logic> {
    logic: Arc<L>,
    entries: Store<L::Entry>,
    waiting: Store<Waiting>,
    waited: u64,
    watermarks: Watermarks,
    output: (i64, bool),
    is_new: bool,
    is_header_changed: bool,
    unpreviewed: BTreeSet<Id>,
    previewed_at: Option<i64>,
}

impl<L: Logic> ShardOf<L> {
    pub fn new(logic: Arc<L>, watermarks: Watermarks) -> ShardOf<L> {
        ShardOf {
            logic,
            entries: Store::new(),
            waiting: Store::new(),
            waited: 0,
            watermarks,
            output: (DAWN, false),
            is_new: true,
            is_header_changed: true,
            unpreviewed: BTreeSet::new(),
            previewed_at: None,
        }
    }

    fn hold(&mut self, Item { origin, time, mark, key, value }: Item) -> Result<()> {
        self.waited += 1;
        let id = u128::from(origin.0) << 96 | u128::from(origin.1) << 64 | u128::from(self.waited);
        let record = || (time, ByteBuf::from(key), ByteBuf::from(value));
        self.waiting.edit((&id.to_be_bytes(), mark), record, |_| ())
    }

    /// Takes the next waiting record or closes the next entry. Tells whether there was either.
    fn step(&mut self, frontier: (i64, Origin), outbox: &mut Outbox) -> Result<bool> {
        let next = self.waiting.first_due()?.map(|(mark, id)| (mark, origin_of(&id), id));
        let next = next.filter(|(mark, origin, _)| (*mark, *origin) <= frontier);
        let horizon = next.as_ref().map_or(END, |it| it.0).min(self.watermarks.lowest());
        if let Some((due, id)) = self.entries.first_due()?.filter(|(due, _)| *due <= horizon) {
            self.logic.expire(&id, due, &mut self.entries, outbox)?;
        } else if let Some((mark, origin, id)) = next {
            let (time, key, value) = self.waiting.remove(&id)?.expect("it has a deadline");
            let item = Item { origin, time, mark, key: &key, value: &value };
            self.logic.take(item, &mut self.entries, outbox)?;
        } else {
            return Ok(false);
        }
        outbox.charge(EXPIRY_BYTES);
        Ok(true)
    }

    fn preview(&mut self, now: i64, outbox: &mut Outbox) -> Result<()> {
        let Some(every) = self.logic.preview_every() else { return Ok(()) };
        self.unpreviewed.extend(self.entries.changed().iter().cloned());
        let is_due = now - *self.previewed_at.get_or_insert(now) >= every;
        if is_due || self.unpreviewed.len() >= MAX_UNPREVIEWED {
            self.previewed_at = Some(now);
            for id in std::mem::take(&mut self.unpreviewed) {
                if let Some(entry) = self.entries.get(&id)? {
                    self.logic.preview(&id, entry, outbox)?;
                }
            }
        }
        Ok(())
    }
}

fn origin_of(id: &[u8]) -> Origin {
    let id = u128::from_be_bytes(id.try_into().expect("its size was checked"));
    Origin((id >> 96) as u32, (id >> 64) as u32)
}

fn save<V: Data>(store: &mut Store<V>, tag: u8, log: &mut Option<&mut Log>) -> Result<()> {
    store.save(|id, entry| {
        if let Some(log) = log {
            log([&[tag], id].concat(), entry.as_ref().map(codec::encode).transpose()?);
        }
        Ok(())
    })
}

impl<L: Logic> Shard for ShardOf<L> {
    fn take(&mut self, parcel: &Parcel, outbox: &mut Outbox) -> Result<()> {
        outbox.stamp.mark = self.output.0;
        for mut item in parcel.items() {
            // An origin that was idle can be behind windows that have closed.
            item.mark = item.mark.max(self.watermarks.lowest());
            match self.logic.must_wait(&item) {
                true => self.hold(item)?,
                false => self.logic.take(item, &mut self.entries, outbox)?,
            }
        }
        parcel.marks.iter().for_each(|mark| self.watermarks.hear(*mark));
        self.is_header_changed = true;
        Ok(())
    }

    fn advance(&mut self, now: i64, outbox: &mut Outbox) -> Result<bool> {
        outbox.stamp.mark = self.output.0;
        let frontier = self.watermarks.advance();
        // One step is made in any case, so that a job whose commits are all full still gets on.
        let mut is_done = !self.step(frontier, outbox)?;
        while !is_done && !outbox.is_full() {
            is_done = !self.step(frontier, outbox)?;
        }
        self.preview(now, outbox)?;
        if is_done {
            let lowest = self.watermarks.lowest();
            let lag = if lowest == END { 0 } else { self.logic.lag() };
            self.output = (lowest.saturating_sub(lag), self.watermarks.is_idle());
        }
        Ok(is_done)
    }

    fn output(&self) -> (i64, bool) {
        self.output
    }

    fn save(&mut self, mut log: Option<&mut Log>) -> Result<()> {
        self.is_new = false;
        if std::mem::take(&mut self.is_header_changed)
            && let Some(log) = &mut log
        {
            log(vec![HEADER], Some(codec::encode(&(&self.watermarks, self.waited))?));
        }
        save(&mut self.entries, ENTRY, &mut log)?;
        save(&mut self.waiting, WAITING, &mut log)
    }

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match (key, value) {
            ([HEADER], Some(value)) => {
                let watermarks;
                (watermarks, self.waited) = codec::decode(value)?;
                self.watermarks.restore(watermarks);
                (self.is_new, self.is_header_changed) = (false, false);
                Ok(())
            }
            ([ENTRY, id @ ..], _) => {
                self.entries.restore(id, value.map(codec::decode).transpose()?)
            }
            ([WAITING, id @ ..], _) if id.len() == size_of::<u128>() => {
                self.waiting.restore(id, value.map(codec::decode).transpose()?)
            }
            _ => Err(ErrorKind::StateMismatch.because("it holds a record that no job has written")),
        }
    }

    fn is_new(&self) -> bool {
        self.is_new
    }

    fn changed(&self) -> usize {
        self.entries.changed().len() + self.waiting.changed().len()
    }

    fn resident(&self) -> usize {
        self.entries.resident() + self.waiting.resident()
    }

    fn spill(&mut self, folder: &Path) -> Result<()> {
        self.entries.spill(folder)?;
        self.waiting.spill(folder)
    }
}
