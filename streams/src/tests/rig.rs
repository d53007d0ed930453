//! An engine in a group, with what the broker would hold for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Event;
use crate::engine::{
    Downstream, Ends, Engine, InputNode, InputPartition, Layout, Node, RecordTimes, Sizes, Target,
    Topology,
};
use crate::{Message, Stream, Summary, Time, TopologyBuilder};

/// Later than any event time in these tests but those that are meant to be ahead.
pub const TODAY: i64 = 1_000_000_000;

/// A job whose inputs hold events as JSON.
#[derive(Default)]
pub struct Job {
    pub builder: TopologyBuilder,
    inputs: RefCell<Vec<Downstream<Event>>>,
}

impl Job {
    pub fn read(&self, topic: &str, time: Option<Time>) -> Stream<Event> {
        let input = InputNode { topic: topic.into(), time, filter: String::new() };
        let (stream, downstream) = self.builder.add_input(input);
        self.inputs.borrow_mut().push(downstream);
        stream
    }
}

struct Partition {
    node: Node,
    number: u32,
    /// Each with its event time and its append time.
    records: Vec<(Message, (i64, i64))>,
    read: usize,
    bookmark: usize,
    metadata: String,
    /// A shard's changelog, compacted.
    state: BTreeMap<Vec<u8>, Vec<u8>>,
}

pub struct Rig {
    topology: Arc<Topology>,
    inputs: Vec<Downstream<Event>>,
    pub layout: Layout,
    pub engine: Engine,
    partitions: Vec<Partition>,
    outputs: Vec<(usize, Message)>,
    pub summary: Summary,
    pub now: i64,
}

impl Rig {
    /// Every input has this many partitions, and every step two shards.
    pub fn new(job: Job, partitions: u32) -> Rig {
        let topology = job.builder.build().unwrap();
        let layout = Layout {
            partitions: vec![(0..partitions).collect(); topology.inputs.len()],
            shards: vec![2; topology.steps.len()],
            is_shared: true,
            sizes: Sizes { batch: 200, full: 1 << 20, overflow: 1 << 21 },
            max_entries: usize::MAX,
            state_dir: None,
        };
        let inputs = (0..topology.inputs.len()).map(|at| (Node::Input(at), partitions));
        let nodes = inputs.chain((0..topology.steps.len()).map(|at| (Node::Step(at), 2)));
        let partitions = nodes.flat_map(|(node, count)| {
            (0..count).map(move |number| {
                let (records, read, bookmark, metadata, state) = Default::default();
                Partition { node, number, records, read, bookmark, metadata, state }
            })
        });
        let (partitions, (outputs, summary)) = (partitions.collect(), Default::default());
        let engine = Engine::new(Arc::clone(&topology), layout.clone(), TODAY);
        let mut rig = Rig {
            topology,
            inputs: job.inputs.take(),
            layout,
            engine,
            partitions,
            outputs,
            summary,
            now: TODAY,
        };
        rig.crash();
        rig
    }

    /// Forgets all that is not committed, and begins again from the bookmarks and changelogs.
    pub fn crash(&mut self) {
        self.engine = Engine::new(Arc::clone(&self.topology), self.layout.clone(), self.now);
        for partition in &mut self.partitions {
            partition.read = partition.bookmark;
            let number = partition.number;
            match partition.node {
                Node::Input(at) => {
                    self.engine.input_partition(at, number, &partition.metadata).has_position = true
                }
                Node::Step(step) => {
                    self.engine.open_shard(step, number);
                    for (key, value) in &partition.state {
                        self.engine.shard(step, number).restore(key, Some(value)).unwrap();
                        self.engine.enforce_entry_limit().unwrap();
                    }
                }
            }
        }
    }

    fn partition(&mut self, node: Node, number: u32) -> &mut Partition {
        self.partitions.iter_mut().find(|it| (it.node, it.number) == (node, number)).unwrap()
    }

    pub fn input_partition(&mut self, input: usize, partition: u32) -> &mut InputPartition {
        self.engine.input_partition(input, partition, "")
    }

    /// Stores a record with an event time and an append time, without reading it.
    pub fn append(
        &mut self,
        (input, partition): (usize, u32),
        times: (i64, i64),
        value: impl Serialize,
    ) {
        let record = (Message::json(&value).unwrap(), times);
        self.partition(Node::Input(input), partition).records.push(record);
    }

    /// Stores an event whose number is its time, and deals with it to the end.
    pub fn send(&mut self, place: (usize, u32), key: &str, time: i64) {
        self.append(place, (time, TODAY), (key, time));
        self.settle();
    }

    /// Reads a record of the `choice`th partition that has any left, and tells whether one had.
    pub fn read(&mut self, choice: usize) -> bool {
        let unread =
            self.partitions.iter().enumerate().filter(|(_, it)| it.read < it.records.len());
        let unread = Vec::from_iter(unread.map(|(at, _)| at));
        choice.checked_rem(unread.len()).is_some_and(|choice| self.read_from(unread[choice]))
    }

    fn read_from(&mut self, at: usize) -> bool {
        let partition = &mut self.partitions[at];
        let Some((message, times)) = partition.records.get(partition.read) else { return false };
        let (key, value) = (message.key.as_deref(), message.value.as_deref());
        partition.read += 1;
        self.engine.set_clock(self.now);
        match partition.node {
            Node::Step(step) => {
                self.engine.take_shuffled(step, partition.number, key, value).unwrap()
            }
            Node::Input(input) => {
                let (state, out) = self.engine.begin_record(input, partition.number);
                let times =
                    RecordTimes { event_time: times.0, append_time: times.1, is_fallback: false };
                state.admit(times, out);
                let event = serde_json::from_slice(value.unwrap()).unwrap();
                self.inputs[input].pass(event, out).unwrap();
            }
        }
        true
    }

    /// Reads the next record of each partition that has one and need not wait, and commits. Tells whether any was read.
    pub fn read_in_turn(&mut self) -> bool {
        let ahead = self.engine.too_far_ahead();
        let mut has_read = false;
        for at in 0..self.partitions.len() {
            let Partition { node, number, .. } = self.partitions[at];
            match node {
                Node::Input(input) if ahead.contains(&(input, number)) => {}
                Node::Input(_) => has_read |= self.read_from(at),
                Node::Step(_) => {
                    while self.read_from(at) {
                        has_read = true;
                    }
                }
            }
        }
        self.commit();
        has_read
    }

    /// Reads and commits all but the inputs' partitions with this number, as if their reader had died.
    pub fn settle_without(&mut self, number: u32) {
        let is_other = |it: &Partition| it.number != number || matches!(it.node, Node::Step(_));
        while let Some(choice) = {
            self.commit();
            self.partitions.iter().filter(|it| it.read < it.records.len()).position(is_other)
        } {
            self.read(choice);
        }
    }

    /// Makes one commit, and tells whether nothing more is due.
    pub fn commit(&mut self) -> bool {
        self.engine.set_clock(self.now);
        let mut ends = Ends::new();
        for Partition { node, number, records, read, .. } in &self.partitions {
            if let Node::Input(input) = *node {
                self.engine
                    .input_partition(input, *number, "")
                    .set_position(*read as u64, Some((records.len() - *read) as u64));
                ends.insert((input, *number), records.len() as u64);
            }
        }
        self.engine.watermarks().for_each(|it| it.confirm_idle(&ends));
        let (contents, is_all) = self.engine.prepare().unwrap();
        self.summary += contents.counts;
        for partition in &mut self.partitions {
            partition.bookmark = partition.read;
            if let Node::Input(input) = partition.node {
                partition.metadata =
                    self.engine.input_partition(input, partition.number, "").metadata();
            }
        }
        for (target, message) in contents.messages {
            match target {
                Target::Output(output) => self.outputs.push((output, message)),
                Target::Shuffle { step, shard } => {
                    self.partition(Node::Step(step), shard).records.push((message, (0, 0)));
                }
                Target::State { step, shard } => {
                    let (state, key) =
                        (&mut self.partition(Node::Step(step), shard).state, message.key.unwrap());
                    match message.value {
                        Some(value) => drop(state.insert(key, value)),
                        None => drop(state.remove(&key)),
                    }
                }
            }
        }
        is_all
    }

    /// Reads and commits until nothing is left.
    pub fn settle(&mut self) {
        while !self.commit() || self.read(0) {
            while self.read(0) {}
        }
    }

    /// Ends the inputs, which closes everything.
    pub fn finish(&mut self) {
        self.settle();
        self.engine.input_partitions().for_each(|(.., state)| state.finish());
        self.settle();
    }

    /// Takes what has been written to a topic.
    pub fn take<T: DeserializeOwned>(&mut self, topic: &str) -> Vec<T> {
        let written =
            self.outputs.extract_if(.., |(at, _)| self.topology.outputs[*at].topic == topic);
        written.map(|(_, it)| serde_json::from_slice(&it.value.unwrap()).unwrap()).collect()
    }

    /// How many entries the changelogs hold, besides each shard's header.
    pub fn entries(&self) -> usize {
        self.partitions.iter().map(|it| it.state.len().saturating_sub(1)).sum()
    }
}
