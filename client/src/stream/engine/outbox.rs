//! Everything that a job has made since its last commit.

use std::ops::AddAssign;

use serde::Serialize;
use tidelog_protocol::partition_for_key;

use super::parcel::{Item, Mark, Origin, Parcel};
use super::{Graph, Layout, Node, Progress};
use crate::stream::time::DAWN;
use crate::stream::{Message, codec};
use crate::{Error, Result};

/// What a run of a job has committed. Other copies, and earlier runs, count for themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The records that were read from the inputs.
    pub records: u64,
    /// Those that could not be decoded, and were skipped or sent to a topic.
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

/// The limits of an outbox, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// A parcel is sealed.
    pub parcel: usize,
    /// A commit is due.
    pub full: usize,
    /// The rest of the parcel in hand is put off until after it.
    pub overflow: usize,
}

/// Belongs to the element that is passing through the job's functions.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub node: Node,
    pub partition: u32,
    pub time: i64,
    pub mark: i64,
}

/// A topic, by its place in the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Output(usize),
    Shuffle { step: usize, shard: u32 },
    State { step: usize, shard: u32 },
}

/// What one commit writes.
#[derive(Debug, Default)]
pub struct Delivery {
    pub messages: Vec<(Target, Message)>,
    pub counts: Summary,
    /// Why the first of the undecodable records was.
    pub undecodable: Option<Error>,
}

/// A step's parcels: one that is being filled for each shard, and those that are full.
struct Post {
    open: Vec<Parcel>,
    sealed: Vec<(u32, Parcel)>,
}

pub struct Outbox {
    pub stamp: Stamp,
    pub delivery: Delivery,
    posts: Vec<Post>,
    scratch: Vec<u8>,
    bytes: usize,
    sizes: Sizes,
    /// What an entry took in the changelog at the last commit, on average.
    pub entry_bytes: usize,
}

impl Outbox {
    pub fn new(Layout { shards, sizes, .. }: &Layout) -> Outbox {
        let post = |&count: &u32| Post {
            open: (0..count).map(|_| Parcel::default()).collect(),
            sealed: Vec::new(),
        };
        Outbox {
            stamp: Stamp { node: Node::Input(0), partition: 0, time: 0, mark: DAWN },
            delivery: Delivery::default(),
            posts: shards.iter().map(post).collect(),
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

    /// Counts entries that have changed or gone, and will become messages.
    #[inline]
    pub fn charge(&mut self, entries: usize) {
        self.bytes += entries * self.entry_bytes;
    }

    pub fn send(&mut self, target: Target, message: Message) {
        self.bytes += message.size();
        self.delivery.messages.push((target, message));
    }

    pub fn write(&mut self, output: usize, mut message: Message) {
        message.has_inherited_time = message.event_time.is_none();
        message.event_time.get_or_insert(self.stamp.time);
        self.delivery.counts.written += 1;
        self.send(Target::Output(output), message);
    }

    /// Sends the passing element to the shard of `step` that has its key.
    #[inline]
    pub fn shuffle(
        &mut self,
        (step, feeder): (usize, u32),
        key: &impl Serialize,
        value: &impl Serialize,
    ) -> Result<()> {
        self.scratch.clear();
        codec::encode_into(&mut self.scratch, key)?;
        let key_len = self.scratch.len();
        codec::encode_into(&mut self.scratch, value)?;
        let (key, value) = self.scratch.split_at(key_len);

        let Post { open, sealed } = &mut self.posts[step];
        let shard = if open.len() == 1 { 0 } else { partition_for_key(key, open.len() as u32) };
        let (Stamp { partition, time, mark, .. }, parcel) = (self.stamp, &mut open[shard as usize]);
        parcel.push(Item { origin: Origin(feeder, partition), time, mark, key, value });
        self.bytes += self.scratch.len() + Parcel::OVERHEAD;
        if parcel.size() >= self.sizes.parcel {
            sealed.push((shard, std::mem::take(parcel)));
        }
        Ok(())
    }

    /// Tells every shard that `node` feeds how far one of its partitions has got.
    pub fn announce(&mut self, graph: &Graph, node: Node, partition: u32, progress: Progress) {
        let Progress { watermark, idle_at, is_behind } = progress;
        for (step, feeder) in graph.fed_by(node) {
            let mark = Mark { feeder, partition, watermark, idle_at, is_behind };
            self.posts[step].open.iter_mut().for_each(|parcel| parcel.marks.push(mark));
        }
    }

    /// Takes all of a step's parcels, in order, each with its shard.
    pub fn parcels(&mut self, step: usize) -> Vec<(u32, Parcel)> {
        let Post { open, sealed } = &mut self.posts[step];
        let begun = (0..).zip(open).filter(|(_, parcel)| !parcel.is_empty());
        sealed.extend(begun.map(|(shard, parcel)| (shard, std::mem::take(parcel))));
        self.bytes -= sealed.iter().map(|(_, parcel)| parcel.size()).sum::<usize>();
        std::mem::take(sealed)
    }

    /// Empties it. The parcels must have been taken.
    pub fn deliver(&mut self) -> Delivery {
        self.bytes = 0;
        std::mem::take(&mut self.delivery)
    }
}
