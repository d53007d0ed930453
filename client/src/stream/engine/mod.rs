//! One copy of a job at work. It is given records and the time, and gives back what to commit.
//!
//! ```text
//! input partition ─▶ Lane ─▶ functions ─▶ Parcel ═▶ Shard ─▶ functions ─▶ output, or the next step
//! ```
//!
//! In a group, a parcel goes through the step's shuffle topic to whichever copy has its shard, and every
//! change of state goes to the step's changelog. Alone, a step has one shard, which is handed its parcels.

#[cfg_attr(not(feature = "disk-state"), path = "no_disk.rs")]
mod disk;
mod graph;
mod lane;
mod logic;
mod outbox;
mod pace;
mod parcel;
mod queue;
mod shard;
mod store;
mod watermarks;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use graph::{Graph, InputNode, Link, Node, StepNode};
pub use lane::Lane;
pub use logic::Logic;
pub use outbox::{Delivery, Outbox, Sizes, Summary, Target};
pub use parcel::Item;
pub use shard::{Shard, ShardOf};
pub use store::Store;
pub use watermarks::{Ends, Progress, Watermarks};

use super::Message;
use crate::{ErrorKind, Record, Result};
use parcel::{Origin, Parcel};

/// The key of every parcel, which tells it from a record that has strayed into its topic.
const PARCEL_KEY: &str = "tidelog.stream.parcel";

/// How a job is spread out, and how much of it one copy may hold.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The partitions of each input.
    pub partitions: Vec<Vec<u32>>,
    /// How many shards each step has.
    pub shards: Vec<u32>,
    /// Whether parcels and state go through the broker.
    pub is_shared: bool,
    pub sizes: Sizes,
    pub max_entries: usize,
    pub state_dir: Option<PathBuf>,
}

struct Seat {
    shard: Box<dyn Shard>,
    announced: Option<Progress>,
}

pub struct Engine {
    graph: Arc<Graph>,
    layout: Layout,
    /// By input and partition.
    lanes: Vec<BTreeMap<u32, Lane>>,
    /// By step and shard.
    seats: Vec<BTreeMap<u32, Seat>>,
    outbox: Outbox,

    now: i64,
}

impl Engine {
    pub fn new(graph: Arc<Graph>, layout: Layout, now: i64) -> Engine {
        let mut engine = Engine {
            lanes: graph.inputs.iter().map(|_| BTreeMap::new()).collect(),
            seats: graph.steps.iter().map(|_| BTreeMap::new()).collect(),
            outbox: Outbox::new(&layout),
            graph,
            layout,
            now,
        };
        if !engine.layout.is_shared {
            (0..engine.seats.len()).for_each(|step| engine.open_shard(step, 0));
        }
        engine
    }

    /// Moves the clock, unless that would be back, and tells the time.
    pub fn set_clock(&mut self, now: i64) -> i64 {
        self.now = self.now.max(now);
        self.now
    }

    pub fn open_lane(&mut self, input: usize, partition: u32, note: &str) -> &mut Lane {
        let (time, now) = (self.graph.inputs[input].time, self.now);
        self.lanes[input].entry(partition).or_insert_with(|| Lane::new(time, note, now))
    }

    /// Each lane, with its input and partition.
    pub fn lanes(&mut self) -> impl Iterator<Item = (usize, u32, &mut Lane)> {
        let inputs = self.lanes.iter_mut().enumerate();
        inputs.flat_map(|(input, it)| it.iter_mut().map(move |(at, lane)| (input, *at, lane)))
    }

    pub fn open_shard(&mut self, step: usize, shard: u32) {
        let node = &self.graph.steps[step];
        let origins = (0..).zip(&node.feeders).flat_map(|(feeder, node)| {
            let partitions = match *node {
                Node::Input(input) => self.layout.partitions[input].clone(),
                Node::Step(step) => (0..self.layout.shards[step]).collect(),
            };
            partitions.into_iter().map(move |partition| Origin(feeder, partition))
        });
        let watermarks = Watermarks::expecting(self.graph.feeders(step), origins);
        let seat = Seat { shard: (node.open)(watermarks), announced: None };
        self.seats[step].insert(shard, seat);
    }

    pub fn shard(&mut self, step: usize, shard: u32) -> &mut dyn Shard {
        &mut *self.seats[step].get_mut(&shard).expect("it was opened when it was assigned").shard
    }

    /// Forgets a lane or a shard. What it has done must have been committed.
    pub fn release(&mut self, node: Node, partition: u32) {
        match node {
            Node::Input(input) => drop(self.lanes[input].remove(&partition)),
            Node::Step(step) => drop(self.seats[step].remove(&partition)),
        }
    }

    /// Takes a record of an input, or of a step's shuffle topic.
    #[inline]
    pub fn take(&mut self, node: Node, record: &Record) -> Result<()> {
        let partition = record.partition();
        let input = match node {
            Node::Input(input) => input,
            Node::Step(step) => {
                let parcel = record.value().filter(|_| record.key() == Some(PARCEL_KEY.as_bytes()));
                return self.take_parcel(
                    step,
                    partition,
                    &Parcel::from_bytes(parcel.unwrap_or(&[0]))?,
                );
            }
        };
        let (source, now) = (&self.graph.inputs[input], self.now);
        let lane = self.lanes[input].entry(partition);
        let lane = lane.or_insert_with(|| Lane::new(source.time, "", now));
        (lane.now, lane.is_placed) = (now, true);
        (self.outbox.stamp.node, self.outbox.stamp.partition) = (node, partition);
        self.outbox.delivery.counts.records += 1;
        (source.ingest)(record, lane, &mut self.outbox)
    }

    fn take_parcel(&mut self, step: usize, partition: u32, parcel: &Parcel) -> Result<()> {
        (self.outbox.stamp.node, self.outbox.stamp.partition) = (Node::Step(step), partition);
        let seat =
            self.seats[step].get_mut(&partition).expect("it was opened when it was assigned");
        seat.shard.take(parcel, &mut self.outbox)
    }

    pub fn watermarks(&mut self) -> impl Iterator<Item = &mut Watermarks> {
        self.seats.iter_mut().flat_map(BTreeMap::values_mut).map(|seat| seat.shard.watermarks())
    }

    /// Whether to commit before taking any more.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.outbox.is_full()
    }

    /// Moves the watermarks, closes what is due, and gives all that has to be written. Also tells
    /// whether that is all, or else more is due than fits in one commit.
    pub fn prepare(&mut self) -> Result<(Delivery, bool)> {
        for (input, lanes) in self.lanes.iter_mut().enumerate() {
            for (partition, news) in lanes.iter_mut().filter_map(|(at, it)| Some((*at, it.news()?)))
            {
                self.outbox.announce(&self.graph, Node::Input(input), partition, news);
            }
        }
        let mut is_all = true;
        for step in 0..self.seats.len() {
            self.dispatch(step)?;
            is_all &= self.advance(step)?;
        }
        self.save()?;
        self.make_room()?;
        Ok((self.outbox.deliver(), is_all))
    }

    fn dispatch(&mut self, step: usize) -> Result<()> {
        for (shard, parcel) in self.outbox.parcels(step) {
            if self.layout.is_shared {
                let message = Message::new(parcel.to_bytes()).key(PARCEL_KEY);
                self.outbox.send(Target::Shuffle { step, shard }, message);
            } else {
                self.take_parcel(step, shard, &parcel)?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, step: usize) -> Result<bool> {
        let (node, mut is_all) = (Node::Step(step), true);
        for (&partition, Seat { shard, announced }) in &mut self.seats[step] {
            (self.outbox.stamp.node, self.outbox.stamp.partition) = (node, partition);
            is_all &= shard.advance(self.now, &mut self.outbox)?;
            if announced.replace(shard.output()) != Some(shard.output()) {
                self.outbox.announce(&self.graph, node, partition, shard.output());
            }
        }
        Ok(is_all)
    }

    fn save(&mut self) -> Result<()> {
        let (mut entries, mut bytes) = (0, 0);
        for (step, seats) in self.seats.iter_mut().enumerate() {
            for (&shard, seat) in seats {
                let mut log = |key, value: Option<Vec<u8>>| {
                    let message = Message { key: Some(key), value, ..Message::default() };
                    if message.value.is_some() {
                        (entries, bytes) = (entries + 1, bytes + message.size());
                    }
                    self.outbox.send(Target::State { step, shard }, message);
                };
                seat.shard.save(self.layout.is_shared.then_some(&mut log))?;
            }
        }
        self.outbox.entry_bytes = bytes.checked_div(entries).unwrap_or(self.outbox.entry_bytes);
        Ok(())
    }

    /// Keeps the entries in memory within their limit. Nothing may have changed since the last commit.
    pub fn make_room(&mut self) -> Result<()> {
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
        self.seats
            .iter_mut()
            .flat_map(BTreeMap::values_mut)
            .try_for_each(|it| it.shard.spill(folder))
    }

    /// How many entries are in memory.
    fn resident(&self) -> usize {
        self.seats.iter().flat_map(BTreeMap::values).map(|seat| seat.shard.resident()).sum()
    }
}
