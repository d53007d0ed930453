//! Collects everything that a job produces between two commits: output records, shuffle batches and
//! changelog records. Every function of a job is passed the collector, which also describes the
//! element that is being processed.

use std::ops::AddAssign;

use serde::Serialize;
use tidelog_protocol::partition_for_key;

use super::layout::{Layout, Node, Sizes};
use super::shuffle::{KeyedRecord, Origin, ShuffleBatch, WatermarkUpdate};
use crate::time::NO_WATERMARK;
use crate::{Error, Message, Result, codec};

/// What a run of a job has committed. Other copies, and earlier runs, count for themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The records that were read from the inputs.
    pub records: u64,
    /// The records that could not be decoded, and were skipped or sent to a topic.
    pub undecodable: u64,
    /// The tombstones that were passed over, because their input's type has no value for them.
    pub tombstones: u64,
    /// The records whose event time was over an hour past their append time, and so moved no watermark.
    pub ahead: u64,
    /// The records that came too late for a window or a join.
    pub late: u64,
    /// The records that were written to the outputs.
    pub written: u64,
}

impl AddAssign for Summary {
    fn add_assign(&mut self, more: Summary) {
        self.records += more.records;
        self.undecodable += more.undecodable;
        self.tombstones += more.tombstones;
        self.ahead += more.ahead;
        self.late += more.late;
        self.written += more.written;
    }
}

/// The source, time and watermark of the element that is passing through the job's functions.
#[derive(Clone, Copy, Debug)]
pub struct CurrentElement {
    pub node: Node,
    pub partition: u32,
    pub time: i64,
    pub watermark: i64,
}

/// A topic that the job writes to, by its index in the topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Output(usize),
    Shuffle { step: usize, shard: u32 },
    State { step: usize, shard: u32 },
}

/// What one commit writes.
#[derive(Debug, Default)]
pub struct CommitContents {
    pub messages: Vec<(Target, Message)>,
    pub counts: Summary,
    /// The error of the first record that could not be decoded.
    pub undecodable: Option<Error>,
}

/// A step's shuffle batches: an open one for each shard, and the full ones with their shards.
struct StepBatches {
    open: Vec<ShuffleBatch>,
    sealed: Vec<(u32, ShuffleBatch)>,
}

pub struct Collector {
    pub current: CurrentElement,
    pub contents: CommitContents,
    steps: Vec<StepBatches>,
    scratch: Vec<u8>,
    bytes: usize,
    sizes: Sizes,
    /// The average size of an entry in the changelog at the last commit.
    pub entry_bytes: usize,
}

impl Collector {
    pub fn new(Layout { shards, sizes, .. }: &Layout) -> Collector {
        let for_step = |&count: &u32| StepBatches {
            open: (0..count).map(|_| ShuffleBatch::default()).collect(),
            sealed: Vec::new(),
        };
        Collector {
            current: CurrentElement {
                node: Node::Input(0),
                partition: 0,
                time: 0,
                watermark: NO_WATERMARK,
            },
            contents: CommitContents::default(),
            steps: shards.iter().map(for_step).collect(),
            scratch: Vec::new(),
            bytes: 0,
            sizes: *sizes,
            entry_bytes: 256,
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes >= self.sizes.full
    }

    #[inline]
    pub fn overflows(&self) -> bool {
        self.bytes >= self.sizes.overflow
    }

    /// Counts changed or removed entries towards the size of the commit, which will log them.
    #[inline]
    pub fn charge(&mut self, entries: usize) {
        self.bytes += entries * self.entry_bytes;
    }

    pub fn send(&mut self, target: Target, message: Message) {
        self.bytes += message.size();
        self.contents.messages.push((target, message));
    }

    pub fn write(&mut self, output: usize, mut message: Message) {
        message.has_inherited_time = message.event_time.is_none();
        message.event_time.get_or_insert(self.current.time);
        self.contents.counts.written += 1;
        self.send(Target::Output(output), message);
    }

    /// Sends the current element to the shard of `step` that owns its key.
    #[inline]
    pub fn shuffle(
        &mut self,
        (step, upstream): (usize, u32),
        key: &impl Serialize,
        value: &impl Serialize,
    ) -> Result<()> {
        self.scratch.clear();
        codec::encode_into(&mut self.scratch, key)?;
        let key_len = self.scratch.len();
        codec::encode_into(&mut self.scratch, value)?;
        let (key, value) = self.scratch.split_at(key_len);

        let StepBatches { open, sealed } = &mut self.steps[step];
        let shard = if open.len() == 1 { 0 } else { partition_for_key(key, open.len() as u32) };
        let CurrentElement { partition, time, watermark, .. } = self.current;
        let (batch, origin) = (&mut open[shard as usize], Origin(upstream, partition));
        batch.push(KeyedRecord { origin, time, watermark, key, value });
        self.bytes += self.scratch.len() + ShuffleBatch::OVERHEAD;
        if batch.size() >= self.sizes.batch {
            sealed.push((shard, std::mem::take(batch)));
        }
        Ok(())
    }

    /// Sends a watermark to every shard of `step`, behind the records that are already on their way.
    pub fn broadcast(&mut self, step: usize, update: WatermarkUpdate) {
        self.steps[step].open.iter_mut().for_each(|batch| batch.updates.push(update));
    }

    /// Takes all of a step's batches in order, each with its shard.
    pub fn batches(&mut self, step: usize) -> Vec<(u32, ShuffleBatch)> {
        let StepBatches { open, sealed } = &mut self.steps[step];
        let begun = (0..).zip(open).filter(|(_, batch)| !batch.is_empty());
        sealed.extend(begun.map(|(shard, batch)| (shard, std::mem::take(batch))));
        self.bytes -= sealed.iter().map(|(_, batch)| batch.size()).sum::<usize>();
        std::mem::take(sealed)
    }

    /// Takes what is to be committed. The shuffle batches must have been taken first.
    pub fn take_contents(&mut self) -> CommitContents {
        self.bytes = 0;
        std::mem::take(&mut self.contents)
    }
}
