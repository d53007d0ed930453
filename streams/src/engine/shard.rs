//! One shard of a step: the state of some of its keys, and the watermark that closes their windows.
//!
//! The records of different origins interleave differently in every run. Most records have the same
//! effect in any order, and are processed as they arrive. The others wait in a queue, and are
//! processed in the order of their watermarks and then of their origins. So a replay gives the same
//! results.
//!
//! In the changelog, the first byte of a key says what it holds:
//!
//! | Key | Value, in MessagePack |
//! |---|---|
//! | `h` | The watermarks, and how many records have been queued |
//! | `e`, id | An entry's deadline, and the entry |
//! | `w`, origin, number | A waiting record's watermark, and the record |
//! | `b`, zeros, number | Likewise for the backlog, which is the rest of a batch that produced too much for one commit |

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::collector::Collector;
use super::processor::{Context, Processor};
use super::queue::{Queue, Rank};
use super::shuffle::{KeyedRecord, Origin, ShuffleBatch, foreign_record};
use super::store::Store;
use super::watermarks::{Progress, Watermarks};
use crate::Result;
use crate::codec::{self, Data, Id};
use crate::time::END_OF_INPUT;

const HEADER: u8 = b'h';
const ENTRY: u8 = b'e';
const WAITING: u8 = b'w';
const BACKLOG: u8 = b'b';
/// Early results are emitted ahead of their interval once this many entries have changed.
const MAX_CHANGED_SINCE_EARLY: usize = 100_000;

/// Receives a changelog key with its value, or with `None` for a tombstone.
pub type Log<'a> = dyn FnMut(Vec<u8>, Option<Vec<u8>>) + 'a;

/// A shard of any kind of step.
pub trait Shard: Send {
    fn take(&mut self, batch: &ShuffleBatch, out: &mut Collector) -> Result<()>;

    /// Processes what has fallen due, until the collector is full. Returns true if nothing more is
    /// due.
    fn advance(&mut self, now: i64, out: &mut Collector) -> Result<bool>;

    /// Returns the progress of the shard's results if that has changed since the last call. Only an
    /// `advance` that returns true changes it.
    fn new_progress(&mut self) -> Option<Progress>;

    fn watermarks(&mut self) -> &mut Watermarks;

    /// Marks all changes as saved, and passes them to `log` if there is one.
    fn save(&mut self, log: Option<&mut Log>) -> Result<()>;

    /// Applies one record of the changelog.
    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// Whether the shard has never been saved or restored.
    fn is_new(&self) -> bool;

    /// How many entries are in memory.
    fn resident(&self) -> usize;

    fn spill(&mut self, folder: &Path) -> Result<()>;
}

/// Makes an empty shard of one step.
pub type OpenShard = Box<dyn Fn(Watermarks) -> Box<dyn Shard> + Send + Sync>;

struct ShardOf<P: Processor> {
    processor: Arc<P>,
    /// The milliseconds between early results, or `None` if the step gives none.
    early_every: Option<i64>,
    entries: Store<P::Entry>,
    waiting: Queue,
    backlog: Queue,
    /// How many records have ever been queued, which numbers the next one.
    queued: u64,
    watermarks: Watermarks,
    output: Progress,
    /// The progress that downstream steps were last told.
    announced: Option<Progress>,
    is_new: bool,
    is_header_changed: bool,
    changed_since_early: BTreeSet<Id>,
    early_at: Option<i64>,
}

/// Returns the function that opens the shards of a step with this processor.
pub fn shards_of(processor: impl Processor, early_every: Option<i64>) -> OpenShard {
    let processor = Arc::new(processor);
    Box::new(move |watermarks| {
        Box::new(ShardOf {
            processor: Arc::clone(&processor),
            early_every,
            announced: None,
            entries: Store::new(),
            waiting: Queue(Store::new()),
            backlog: Queue(Store::new()),
            queued: 0,
            watermarks,
            output: Progress::NONE,
            is_new: true,
            is_header_changed: true,
            changed_since_early: BTreeSet::new(),
            early_at: None,
        })
    })
}

impl<P: Processor> ShardOf<P> {
    fn number(&mut self) -> u64 {
        (self.queued, self.is_header_changed) = (self.queued + 1, true);
        self.queued
    }

    #[inline]
    fn admit(&mut self, item: KeyedRecord, out: &mut Collector) -> Result<()> {
        if !self.processor.must_wait(&item) {
            return self.apply(item, out);
        }
        out.charge(1);
        let number = self.number();
        self.waiting.push((item.watermark, item.origin), number, item)
    }

    #[inline]
    fn apply(&mut self, item: KeyedRecord, out: &mut Collector) -> Result<()> {
        let before = self.entries.changed().len();
        self.processor.process(item, &mut Context { store: &mut self.entries, out })?;
        out.charge(self.entries.changed().len() - before);
        Ok(())
    }

    /// Processes one queued record or expires one entry. Returns false if there was nothing to do.
    /// No record of a lower rank than `frontier` can still arrive.
    fn step(&mut self, frontier: Rank, out: &mut Collector) -> Result<bool> {
        let next = self.waiting.first_rank()?.filter(|rank| *rank <= frontier);
        let horizon = next.map_or(self.watermarks.lowest(), |(watermark, _)| watermark);
        if let Some(record) = self.backlog.pop()? {
            self.admit(record.item(), out)?;
        } else if let Some((due, id)) = self.entries.first_due()?.filter(|(due, _)| *due <= horizon)
        {
            self.processor.expire(&id, due, &mut Context { store: &mut self.entries, out })?;
        } else if next.is_some() {
            let record = self.waiting.pop()?.expect("the queue was just seen to hold a record");
            self.apply(record.item(), out)?;
        } else {
            return Ok(false);
        }
        out.charge(1);
        Ok(true)
    }

    fn emit_early(&mut self, now: i64, out: &mut Collector) -> Result<()> {
        let Some(every) = self.early_every else { return Ok(()) };
        self.changed_since_early.extend(self.entries.changed().iter().cloned());
        let is_due = now - *self.early_at.get_or_insert(now) >= every;
        if is_due || self.changed_since_early.len() >= MAX_CHANGED_SINCE_EARLY {
            self.early_at = Some(now);
            for id in std::mem::take(&mut self.changed_since_early) {
                if let Some(entry) = self.entries.get(&id)? {
                    self.processor.emit_early(&id, entry, out)?;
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

impl<P: Processor> Shard for ShardOf<P> {
    fn take(&mut self, batch: &ShuffleBatch, out: &mut Collector) -> Result<()> {
        out.current.watermark = self.output.watermark;
        let mut has_backlog = self.backlog.first_rank()?.is_some();
        for item in batch.keyed_records() {
            let mut item = item?;
            // An origin that was idle can be behind windows that have closed.
            item.watermark = item.watermark.max(self.watermarks.lowest());
            has_backlog |= out.overflows();
            if has_backlog {
                let number = self.number();
                self.backlog.push((0, Origin(0, 0)), number, item)?;
            } else {
                self.admit(item, out)?;
            }
        }
        batch.updates.iter().for_each(|watermark| self.watermarks.update(*watermark));
        self.is_header_changed = true;
        Ok(())
    }

    fn advance(&mut self, now: i64, out: &mut Collector) -> Result<bool> {
        out.current.watermark = self.output.watermark;
        let before = self.watermarks.lowest();
        let frontier = self.watermarks.advance();
        self.is_header_changed |= self.watermarks.lowest() != before;
        // At least one step is made, so that a job whose commits are always full still makes
        // progress.
        let mut is_done = !self.step(frontier, out)?;
        while !is_done && !out.is_full() {
            is_done = !self.step(frontier, out)?;
        }
        self.emit_early(now, out)?;
        if is_done {
            let lowest = self.watermarks.lowest();
            let lag = if lowest == END_OF_INPUT { 0 } else { self.processor.lag() };
            let idle_at = self.watermarks.is_idle().then_some(0);
            self.output =
                Progress { watermark: lowest.saturating_sub(lag), idle_at, is_behind: false };
        }
        Ok(is_done)
    }

    fn new_progress(&mut self) -> Option<Progress> {
        (self.announced.replace(self.output) != Some(self.output)).then_some(self.output)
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
            _ => Err(foreign_record()),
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
