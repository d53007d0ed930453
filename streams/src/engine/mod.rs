//! One running copy of a job. The engine is given records and the time, and returns what to commit.
//!
//! ```text
//! input partition ─▶ functions ─▶ shuffle batch ═▶ shard ─▶ functions ─▶ output, or the next step
//! ```
//!
//! A step's keys are hashed over its *shards*. A shard holds the state of its keys, as *entries* that
//! fall due when the shard's watermark reaches their deadlines. Records and watermarks travel to a
//! shard in *shuffle batches*.
//!
//! In a group, a batch goes through the step's shuffle topic to whichever copy owns the shard, and
//! every change of state goes to the step's changelog topic. Without a group, a step has one shard,
//! and its batches are handed over in memory.

mod alignment;
mod collector;
#[cfg_attr(not(feature = "disk-state"), path = "no_disk.rs")]
mod disk;
mod downstream;
mod input_partition;
mod layout;
mod processor;
mod queue;
mod shard;
mod shuffle;
mod store;
mod topology;
mod watermarks;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use collector::{Collector, CommitContents, Summary, Target};
pub use downstream::Downstream;
pub use input_partition::{InputPartition, RecordTimes};
pub use layout::{Layout, Node, Sizes};
pub(crate) use processor::{Context, Processor};
pub(crate) use shard::shards_of;
pub(crate) use shuffle::KeyedRecord;
pub(crate) use store::Store;
pub use topology::{InputNode, StepNode, Topology};
pub use watermarks::Ends;

pub use crate::time::millis;
use crate::{ErrorKind, Message, Result};
use shard::Shard;
use shuffle::{Origin, ShuffleBatch, foreign_record};
use watermarks::Watermarks;

/// The key of every record in a shuffle topic, which tells a batch from a record that strayed there.
const SHUFFLE_KEY: &str = "tidelog.stream.parcel";

pub struct Engine {
    topology: Arc<Topology>,
    layout: Layout,
    /// By input and partition.
    partitions: Vec<BTreeMap<u32, InputPartition>>,
    /// By step and shard.
    shards: Vec<BTreeMap<u32, Box<dyn Shard>>>,
    out: Collector,
    now: i64,
}

impl Engine {
    pub fn new(topology: Arc<Topology>, layout: Layout, now: i64) -> Engine {
        let mut engine = Engine {
            partitions: topology.inputs.iter().map(|_| BTreeMap::new()).collect(),
            shards: topology.steps.iter().map(|_| BTreeMap::new()).collect(),
            out: Collector::new(&layout),
            topology,
            layout,
            now,
        };
        if !engine.layout.is_shared {
            (0..engine.shards.len()).for_each(|step| engine.open_shard(step, 0));
        }
        engine
    }

    /// Moves the clock forward to `now`, never back, and returns the time.
    #[inline]
    pub fn set_clock(&mut self, now: i64) -> i64 {
        self.now = self.now.max(now);
        self.now
    }

    /// Returns an input partition. If it is not open yet, it is opened from its bookmark's
    /// metadata.
    pub fn input_partition(
        &mut self,
        input: usize,
        partition: u32,
        metadata: &str,
    ) -> &mut InputPartition {
        let (time, now) = (self.topology.inputs[input].time, self.now);
        self.partitions[input]
            .entry(partition)
            .or_insert_with(|| InputPartition::new(time, metadata, now))
    }

    /// Iterates over the open input partitions, each with its input and its number.
    pub fn input_partitions(&mut self) -> impl Iterator<Item = (usize, u32, &mut InputPartition)> {
        let inputs = self.partitions.iter_mut().enumerate();
        inputs.flat_map(|(input, it)| it.iter_mut().map(move |(at, state)| (input, *at, state)))
    }

    pub fn open_shard(&mut self, step: usize, shard: u32) {
        let node = &self.topology.steps[step];
        let origins = (0..).zip(&node.upstreams).flat_map(|(upstream, node)| {
            let partitions = match *node {
                Node::Input(input) => self.layout.partitions[input].clone(),
                Node::Step(step) => (0..self.layout.shards[step]).collect(),
            };
            partitions.into_iter().map(move |partition| Origin(upstream, partition))
        });
        let watermarks = Watermarks::expecting(self.topology.upstreams(step), origins);
        self.shards[step].insert(shard, (node.open)(watermarks));
    }

    pub fn shard(&mut self, step: usize, shard: u32) -> &mut dyn Shard {
        &mut **self.shards[step].get_mut(&shard).expect("an assigned shard is open")
    }

    /// Closes an input partition or a shard. Its work must have been committed.
    pub fn release(&mut self, node: Node, partition: u32) {
        match node {
            Node::Input(input) => drop(self.partitions[input].remove(&partition)),
            Node::Step(step) => drop(self.shards[step].remove(&partition)),
        }
    }

    /// Counts a record of an input. The caller decodes it, has the returned partition
    /// [`admit`](InputPartition::admit) it, and passes the value to the input's [`Downstream`].
    #[inline]
    pub fn begin_record(
        &mut self,
        input: usize,
        partition: u32,
    ) -> (&mut InputPartition, &mut Collector) {
        let (time, now) = (self.topology.inputs[input].time, self.now);
        let state = self.partitions[input]
            .entry(partition)
            .or_insert_with(|| InputPartition::new(time, "", now));
        (state.now, state.has_position) = (now, true);
        (self.out.current.node, self.out.current.partition) = (Node::Input(input), partition);
        self.out.contents.counts.records += 1;
        (state, &mut self.out)
    }

    /// Gives a shard a record from its partition of the step's shuffle topic.
    pub fn take_shuffled(
        &mut self,
        step: usize,
        shard: u32,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let bytes =
            value.filter(|_| key == Some(SHUFFLE_KEY.as_bytes())).ok_or_else(foreign_record)?;
        self.take_batch(step, shard, &ShuffleBatch::from_bytes(bytes)?)
    }

    fn take_batch(&mut self, step: usize, partition: u32, batch: &ShuffleBatch) -> Result<()> {
        (self.out.current.node, self.out.current.partition) = (Node::Step(step), partition);
        let open = self.shards[step].get_mut(&partition).expect("an assigned shard is open");
        open.take(batch, &mut self.out)
    }

    pub fn watermarks(&mut self) -> impl Iterator<Item = &mut Watermarks> {
        self.shards.iter_mut().flat_map(BTreeMap::values_mut).map(|open| open.watermarks())
    }

    /// Whether the caller should commit before it passes in more records.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.out.is_full()
    }

    /// Advances the watermarks, closes the windows that are due, and returns what to commit. The
    /// flag is false if more is due than fits in one commit, so that the caller must call again.
    pub fn prepare(&mut self) -> Result<(CommitContents, bool)> {
        for (input, partitions) in self.partitions.iter_mut().enumerate() {
            for (&partition, state) in partitions {
                let Some(progress) = state.new_progress() else { continue };
                self.topology.announce(Node::Input(input), partition, progress, &mut self.out);
            }
        }
        let mut is_all = true;
        for step in 0..self.shards.len() {
            self.dispatch(step)?;
            is_all &= self.advance(step)?;
        }
        self.save()?;
        self.enforce_entry_limit()?;
        Ok((self.out.take_contents(), is_all))
    }

    /// Sends a step's batches to its shards: through the shuffle topic in a group, and otherwise
    /// directly.
    fn dispatch(&mut self, step: usize) -> Result<()> {
        for (shard, batch) in self.out.batches(step) {
            if self.layout.is_shared {
                let message = Message::new(batch.to_bytes()).key(SHUFFLE_KEY);
                self.out.send(Target::Shuffle { step, shard }, message);
            } else {
                self.take_batch(step, shard, &batch)?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, step: usize) -> Result<bool> {
        let (node, mut is_all) = (Node::Step(step), true);
        for (&partition, shard) in &mut self.shards[step] {
            (self.out.current.node, self.out.current.partition) = (node, partition);
            is_all &= shard.advance(self.now, &mut self.out)?;
            if let Some(progress) = shard.new_progress() {
                self.topology.announce(node, partition, progress, &mut self.out);
            }
        }
        Ok(is_all)
    }

    /// Writes the changed entries to the changelogs.
    fn save(&mut self) -> Result<()> {
        let (mut entries, mut bytes) = (0, 0);
        for (step, shards) in self.shards.iter_mut().enumerate() {
            for (&shard, open) in shards {
                let mut log = |key, value: Option<Vec<u8>>| {
                    let message = Message { key: Some(key), value, ..Message::default() };
                    if message.value.is_some() {
                        (entries, bytes) = (entries + 1, bytes + message.size());
                    }
                    self.out.send(Target::State { step, shard }, message);
                };
                open.save(self.layout.is_shared.then_some(&mut log))?;
            }
        }
        self.out.entry_bytes = bytes.checked_div(entries).unwrap_or(self.out.entry_bytes);
        Ok(())
    }

    /// Moves the entries to disk if memory has too many. Nothing may have changed since the last
    /// commit.
    pub fn enforce_entry_limit(&mut self) -> Result<()> {
        let Layout { max_entries, state_dir, .. } = &self.layout;
        if self.resident() <= *max_entries {
            return Ok(());
        }
        let folder = state_dir.as_ref().ok_or_else(|| {
            ErrorKind::LimitReached.because(format!(
                "the job's state has more than {max_entries} entries, such as open windows; give it \
                 a folder for its state, raise the limit, or run more copies"
            )).with_limit("max_entries")
        })?;
        self.shards.iter_mut().flat_map(BTreeMap::values_mut).try_for_each(|it| it.spill(folder))
    }

    /// How many entries are in memory.
    fn resident(&self) -> usize {
        self.shards.iter().flat_map(BTreeMap::values).map(|open| open.resident()).sum()
    }
}
