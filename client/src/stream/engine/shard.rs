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
//! | `h` | The watermarks, and how many records have been queued |
//! | `e`, id | An entry's deadline, and the entry |
//! | `w`, feeder, partition, number | A waiting record's mark, and the record |
//! | `b`, zeros, number | Likewise a record of the backlog: the rest of a parcel that brought about too much for one commit |

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::parcel::{Item, Origin, Parcel, foreign};
use super::queue::{Queue, Rank};
use super::store::{Id, Store};
use super::{Logic, Outbox, Progress, Watermarks};
use crate::Result;
use crate::stream::time::END;
use crate::stream::{Data, codec};

const HEADER: u8 = b'h';
const ENTRY: u8 = b'e';
const WAITING: u8 = b'w';
const BACKLOG: u8 = b'b';
/// Early results come before their time once this many entries have changed.
const MAX_UNPREVIEWED: usize = 100_000;

/// Takes a key of the changelog, and a value or a tombstone.
pub type Log<'a> = dyn FnMut(Vec<u8>, Option<Vec<u8>>) + 'a;

/// A shard of any kind of step.
pub trait Shard: Send {
    fn take(&mut self, parcel: &Parcel, outbox: &mut Outbox) -> Result<()>;

    /// Does what has fallen due, until the outbox is full. Tells whether that was all.
    fn advance(&mut self, now: i64, outbox: &mut Outbox) -> Result<bool>;

    /// The progress of its results, as of the last complete advance.
    fn output(&self) -> Progress;

    fn watermarks(&mut self) -> &mut Watermarks;

    /// Forgets what has changed, after telling it to the log if there is one.
    fn save(&mut self, log: Option<&mut Log>) -> Result<()>;

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// Whether it has never been saved.
    fn is_new(&self) -> bool;

    fn resident(&self) -> usize;

    fn spill(&mut self, folder: &Path) -> Result<()>;
}

pub struct ShardOf<L: Logic> {
    logic: Arc<L>,
    entries: Store<L::Entry>,
    waiting: Queue,
    backlog: Queue,
    queued: u64,
    watermarks: Watermarks,
    output: Progress,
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
            waiting: Queue(Store::new()),
            backlog: Queue(Store::new()),
            queued: 0,
            watermarks,
            output: Progress::NONE,
            is_new: true,
            is_header_changed: true,
            unpreviewed: BTreeSet::new(),
            previewed_at: None,
        }
    }

    fn number(&mut self) -> u64 {
        (self.queued, self.is_header_changed) = (self.queued + 1, true);
        self.queued
    }

    #[inline]
    fn admit(&mut self, item: Item, outbox: &mut Outbox) -> Result<()> {
        if !self.logic.must_wait(&item) {
            return self.apply(item, outbox);
        }
        outbox.charge(1);
        let number = self.number();
        self.waiting.push((item.mark, item.origin), number, item)
    }

    #[inline]
    fn apply(&mut self, item: Item, outbox: &mut Outbox) -> Result<()> {
        let before = self.entries.changed().len();
        self.logic.take(item, &mut self.entries, outbox)?;
        outbox.charge(self.entries.changed().len() - before);
        Ok(())
    }

    /// Takes the next queued record or closes the next entry. Tells whether there was either.
    fn step(&mut self, frontier: Rank, outbox: &mut Outbox) -> Result<bool> {
        let next = self.waiting.first_rank()?.filter(|rank| *rank <= frontier);
        let horizon = next.map_or(self.watermarks.lowest(), |(mark, _)| mark);
        if let Some(record) = self.backlog.pop()? {
            self.admit(record.item(), outbox)?;
        } else if let Some((due, id)) = self.entries.first_due()?.filter(|(due, _)| *due <= horizon)
        {
            self.logic.expire(&id, due, &mut self.entries, outbox)?;
        } else if next.is_some() {
            let record = self.waiting.pop()?.expect("it has a rank");
            self.apply(record.item(), outbox)?;
        } else {
            return Ok(false);
        }
        outbox.charge(1);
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
        outbox.stamp.mark = self.output.watermark;
        let mut has_backlog = self.backlog.first_rank()?.is_some();
        for item in parcel.items() {
            let mut item = item?;
            // An origin that was idle can be behind windows that have closed.
            item.mark = item.mark.max(self.watermarks.lowest());
            has_backlog |= outbox.overflows();
            if has_backlog {
                let number = self.number();
                self.backlog.push((0, Origin(0, 0)), number, item)?;
            } else {
                self.admit(item, outbox)?;
            }
        }
        parcel.marks.iter().for_each(|mark| self.watermarks.hear(*mark));
        self.is_header_changed = true;
        Ok(())
    }

    fn advance(&mut self, now: i64, outbox: &mut Outbox) -> Result<bool> {
        outbox.stamp.mark = self.output.watermark;
        let before = self.watermarks.lowest();
        let frontier = self.watermarks.advance();
        self.is_header_changed |= self.watermarks.lowest() != before;
        // One step is made in any case, so that a job whose commits are all full still gets on.
        let mut is_done = !self.step(frontier, outbox)?;
        while !is_done && !outbox.is_full() {
            is_done = !self.step(frontier, outbox)?;
        }
        self.preview(now, outbox)?;
        if is_done {
            let lowest = self.watermarks.lowest();
            let lag = if lowest == END { 0 } else { self.logic.lag() };
            let idle_at = self.watermarks.is_idle().then_some(0);
            self.output =
                Progress { watermark: lowest.saturating_sub(lag), idle_at, is_behind: false };
        }
        Ok(is_done)
    }

    fn output(&self) -> Progress {
        self.output
    }

    fn watermarks(&mut self) -> &mut Watermarks {
        &mut self.watermarks
    }

    fn save(&mut self, mut log: Option<&mut Log>) -> Result<()> {
        self.is_new = false;
        if std::mem::take(&mut self.is_header_changed)
            && let Some(log) = &mut log
        {
            log(vec![HEADER], Some(codec::encode(&(&self.watermarks, self.queued))?));
        }
        save(&mut self.entries, ENTRY, &mut log)?;
        save(&mut self.waiting.0, WAITING, &mut log)?;
        save(&mut self.backlog.0, BACKLOG, &mut log)
    }

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match (key, value) {
            ([HEADER], Some(value)) => {
                let watermarks;
                (watermarks, self.queued) = codec::decode(value)?;
                self.watermarks.restore(watermarks);
                (self.is_new, self.is_header_changed) = (false, false);
                Ok(())
            }
            ([ENTRY, id @ ..], _) => {
                self.entries.restore(id, value.map(codec::decode).transpose()?)
            }
            ([tag @ (WAITING | BACKLOG), id @ ..], _) if id.len() == size_of::<u128>() => {
                let queue = if *tag == WAITING { &mut self.waiting } else { &mut self.backlog };
                queue.0.restore(id, value.map(codec::decode).transpose()?)
            }
            _ => Err(foreign()),
        }
    }

    fn is_new(&self) -> bool {
        self.is_new
    }

    fn resident(&self) -> usize {
        self.entries.resident() + self.waiting.0.resident() + self.backlog.0.resident()
    }

    fn spill(&mut self, folder: &Path) -> Result<()> {
        self.entries.spill(folder)?;
        self.waiting.0.spill(folder)?;
        self.backlog.0.spill(folder)
    }
}
