//! A job as it was written: inputs and steps, with the functions between them folded into [`Link`]s.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::watermarks::Feeder;
use super::{Lane, Outbox, Shard, Watermarks};
use crate::stream::Time;
use crate::{Record, Result, Source};

type Take<T> = Box<dyn Fn(T, &mut Outbox) -> Result<()> + Send + Sync>;
pub type Ingest = Box<dyn Fn(&Record, &mut Lane, &mut Outbox) -> Result<()> + Send + Sync>;

/// Where a stream's elements go. Those of a stream that nothing was attached to are dropped.
pub struct Link<T>(Arc<OnceLock<Take<T>>>);

impl<T> Link<T> {
    pub fn new() -> Link<T> {
        Link(Arc::default())
    }

    pub fn attach(self, take: impl Fn(T, &mut Outbox) -> Result<()> + Send + Sync + 'static) {
        assert!(self.0.set(Box::new(take)).is_ok(), "a stream is used up by its one successor");
    }

    pub fn is_attached(&self) -> bool {
        self.0.get().is_some()
    }

    /// Passes on an element with the time of the one that it was made from.
    #[inline]
    pub fn pass(&self, element: T, outbox: &mut Outbox) -> Result<()> {
        self.0.get().map_or(Ok(()), |take| take(element, outbox))
    }

    #[inline]
    pub fn emit(&self, element: T, time: i64, outbox: &mut Outbox) -> Result<()> {
        outbox.stamp.time = time;
        self.pass(element, outbox)
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        Link(Arc::clone(&self.0))
    }
}

/// Something that has partitions, each with a watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Input(usize),
    Step(usize),
}

pub struct InputNode {
    pub source: Source,
    /// `None` is event time with no stated lateness, which has no watermark.
    pub time: Option<Time>,
    pub filter: String,
    pub ingest: Ingest,
}

/// A step that keeps state. Its keys are spread over shards.
pub struct StepNode {
    pub name: String,
    /// What its state depends on, in words.
    pub settings: Vec<String>,
    /// They come before it in the graph. A record names its feeder by its index here.
    pub feeders: Vec<Node>,
    pub open: Box<dyn Fn(Watermarks) -> Box<dyn Shard> + Send + Sync>,
}

pub struct OutputNode {
    pub topic: String,
    /// Whether it is made, compacted, if it does not exist.
    pub is_table: bool,
}

#[derive(Default)]
pub struct Graph {
    pub inputs: Vec<InputNode>,
    pub steps: Vec<StepNode>,
    pub outputs: Vec<OutputNode>,
    /// The first thing that was wrong with the job. It is reported when the job is run.
    pub mistake: Option<String>,
}

impl Graph {
    pub fn refuse(&mut self, mistake: impl Into<String>) {
        self.mistake.get_or_insert_with(|| mistake.into());
    }

    pub fn add_output(&mut self, topic: String, is_table: bool) -> usize {
        self.outputs.push(OutputNode { topic, is_table });
        self.outputs.len() - 1
    }

    /// The topic of an input behind `nodes` that has no watermark.
    pub fn unmarked(&self, nodes: &[Node]) -> Option<&str> {
        nodes.iter().find_map(|node| match *node {
            Node::Input(at) => {
                self.inputs[at].time.is_none().then(|| &*self.inputs[at].source.topic)
            }
            Node::Step(at) => self.unmarked(&self.steps[at].feeders),
        })
    }

    /// The inputs behind `node`.
    pub fn roots(&self, node: Node) -> BTreeSet<usize> {
        match node {
            Node::Input(at) => [at].into(),
            Node::Step(at) => {
                self.steps[at].feeders.iter().flat_map(|it| self.roots(*it)).collect()
            }
        }
    }

    pub fn feeders(&self, step: usize) -> Vec<Feeder> {
        let nodes = &self.steps[step].feeders;
        let feeder = |node: &Node| match *node {
            Node::Input(input) => Feeder::Input(input),
            Node::Step(_) => {
                let roots = self.roots(*node);
                let mut others = nodes.iter().filter(|other| *other != node);
                Feeder::Step { stands_apart: others.all(|it| self.roots(*it).is_disjoint(&roots)) }
            }
        };
        nodes.iter().map(feeder).collect()
    }

    /// The steps that `node` feeds, each with the index that it has there.
    pub fn fed_by(&self, node: Node) -> impl Iterator<Item = (usize, u32)> {
        self.steps.iter().enumerate().flat_map(move |(step, it)| {
            (0..)
                .zip(&it.feeders)
                .filter(move |(_, it)| **it == node)
                .map(move |(at, _)| (step, at))
        })
    }

    /// Everything that a step's state depends on. It is stored and compared, so its words must not change.
    pub fn settings(&self, step: usize) -> Vec<String> {
        let describe = |node: &Node| match *node {
            Node::Step(at) => format!("step {}", self.steps[at].name),
            Node::Input(at) => {
                let InputNode { source, time, filter, .. } = &self.inputs[at];
                let time = time.map(|time| format!(" by {time}")).unwrap_or_default();
                let filter = if filter.is_empty() { filter } else { &format!(" where {filter}") };
                format!("topic {}{filter}{time}", source.topic)
            }
        };
        let StepNode { settings, feeders, .. } = &self.steps[step];
        settings.iter().cloned().chain(feeders.iter().map(describe)).collect()
    }
}
