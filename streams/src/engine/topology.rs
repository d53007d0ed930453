//! A job as it was described: its inputs, its steps and its outputs. The stateless functions
//! between them are not nodes, but closures in each [`Downstream`](super::Downstream).

use std::collections::BTreeSet;

use super::collector::Collector;
use super::layout::Node;
use super::shard::OpenShard;
use super::shuffle::WatermarkUpdate;
use super::watermarks::{Progress, Upstream};
use crate::Time;

pub struct InputNode {
    pub topic: String,
    /// `None` means event time with no stated lateness, so that the input has no watermark.
    pub time: Option<Time>,
    pub filter: String,
}

/// A step that keeps state. Its keys are spread over shards.
pub struct StepNode {
    pub name: String,
    /// The settings that the step's state depends on, in words.
    pub settings: Vec<String>,
    /// The nodes that send records to this step. A shuffled record names its upstream node by its
    /// index in this list.
    pub upstreams: Vec<Node>,
    pub open: OpenShard,
}

pub struct OutputNode {
    pub topic: String,
    /// Whether the topic holds a table. Such a topic is created, compacted, if it does not exist.
    pub is_table: bool,
}

#[derive(Default)]
pub struct Topology {
    pub inputs: Vec<InputNode>,
    pub steps: Vec<StepNode>,
    pub outputs: Vec<OutputNode>,
    /// The first mistake in the job's description. It is reported when the job is run.
    pub mistake: Option<String>,
}

impl Topology {
    pub fn refuse(&mut self, mistake: impl Into<String>) {
        self.mistake.get_or_insert_with(|| mistake.into());
    }

    pub fn add_output(&mut self, topic: String, is_table: bool) -> usize {
        self.outputs.push(OutputNode { topic, is_table });
        self.outputs.len() - 1
    }

    /// Returns the topic of an input without a watermark that is upstream of `nodes`, if there is
    /// one.
    pub fn input_without_watermark(&self, nodes: &[Node]) -> Option<&str> {
        nodes.iter().find_map(|node| match *node {
            Node::Input(at) => self.inputs[at].time.is_none().then(|| &*self.inputs[at].topic),
            Node::Step(at) => self.input_without_watermark(&self.steps[at].upstreams),
        })
    }

    /// Returns the inputs that `node` gets records from, directly or through other steps.
    pub fn inputs_of(&self, node: Node) -> BTreeSet<usize> {
        match node {
            Node::Input(at) => [at].into(),
            Node::Step(at) => {
                self.steps[at].upstreams.iter().flat_map(|it| self.inputs_of(*it)).collect()
            }
        }
    }

    pub fn upstreams(&self, step: usize) -> Vec<Upstream> {
        let nodes = &self.steps[step].upstreams;
        let upstream = |node: &Node| match *node {
            Node::Input(input) => Upstream::Input(input),
            Node::Step(_) => {
                let inputs_of = self.inputs_of(*node);
                let mut others = nodes.iter().filter(|other| *other != node);
                Upstream::Step {
                    is_independent: others.all(|it| self.inputs_of(*it).is_disjoint(&inputs_of)),
                }
            }
        };
        nodes.iter().map(upstream).collect()
    }

    /// Tells every shard downstream of `node` how far one of the node's partitions has got.
    pub(crate) fn announce(
        &self,
        node: Node,
        partition: u32,
        progress: Progress,
        out: &mut Collector,
    ) {
        let Progress { watermark, idle_at, is_behind } = progress;
        for (step, StepNode { upstreams, .. }) in self.steps.iter().enumerate() {
            for (upstream, _) in (0..).zip(upstreams).filter(|(_, other)| **other == node) {
                let update = WatermarkUpdate { upstream, partition, watermark, idle_at, is_behind };
                out.broadcast(step, update);
            }
        }
    }

    /// Describes everything that a step's state depends on. The text is stored with the state and
    /// compared at each start, so its wording must not change.
    pub fn settings(&self, step: usize) -> Vec<String> {
        let describe = |node: &Node| match *node {
            Node::Step(at) => format!("step {}", self.steps[at].name),
            Node::Input(at) => {
                let InputNode { topic, time, filter } = &self.inputs[at];
                let time = time.map(|time| format!(" by {time}")).unwrap_or_default();
                let filter = if filter.is_empty() { filter } else { &format!(" where {filter}") };
                format!("topic {topic}{filter}{time}")
            }
        };
        let StepNode { settings, upstreams, .. } = &self.steps[step];
        settings.iter().cloned().chain(upstreams.iter().map(describe)).collect()
    }
}
