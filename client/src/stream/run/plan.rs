//! What is fixed once for a whole run of a job: its topics, their partitions, and where the inputs
//! end.

use std::sync::Arc;

use tidelog_streams::engine::{Layout, Node, Sizes, Target, Topology};

use super::options::Options;
use super::topics::{self, StepTopics};
use crate::stream::input::InputReader;
use crate::{Client, ErrorKind, NewTopic, PartitionOffset, Result, Timestamp};

/// A commit is made early once it holds this much.
const COMMIT_BYTES: usize = 16 << 20;
/// Without a group a commit costs no sync, so small commits that stay in the CPU's cache are
/// faster.
const LOCAL_COMMIT_BYTES: usize = 1 << 20;
/// A commit of this size takes no more results, even in the middle of a shuffle batch.
const OVERFLOW_BYTES: usize = 2 * COMMIT_BYTES;
const SHUFFLE_BATCH_BYTES: u64 = 512 << 10;
/// Leaves room in a topic's name for the step's name and the suffix.
const MAX_GROUP_NAME: usize = 160;
/// How far the broker's clock, by which it judges event times, may be behind the job's.
const CLOCK_SKEW_MS: i64 = 60_000;

pub struct Plan {
    pub client: Client,
    pub topology: Arc<Topology>,
    /// One for each of the topology's inputs.
    pub(super) readers: Vec<InputReader>,
    pub options: Arc<Options>,
    pub layout: Layout,
    /// Empty without a group.
    pub steps: Vec<StepTopics>,
    /// Where each input ends, if they all do.
    pub ends: Option<Vec<Vec<PartitionOffset>>>,
    /// For each output, how many milliseconds ahead of the job's clock an event time may be.
    max_ahead: Vec<i64>,
    /// Names this copy in its transactional id. Every attempt uses the same id, so that it aborts
    /// the transaction that the previous one left open.
    pub copy_id: String,
}

impl Plan {
    pub(in crate::stream) async fn make(
        client: &Client,
        topology: Arc<Topology>,
        readers: Vec<InputReader>,
        options: Options,
    ) -> Result<Plan> {
        check_names(&topology, &options)?;
        for input in &topology.inputs {
            crate::consumer::check_filter(client, &input.filter).await?;
        }
        let (admin, mut partitions, mut ends) = (client.admin(), Vec::new(), Some(Vec::new()));
        for InputReader { source, .. } in &readers {
            let until = source.until.unwrap_or(crate::Position::End);
            let found = admin.list_offsets(&source.topic, &source.partitions, until).await?;
            partitions.push(Vec::from_iter(found.iter().map(|it| it.partition)));
            ends = ends.filter(|_| source.until.is_some()).map(|ends| [ends, vec![found]].concat());
        }
        let widest = partitions.iter().map(Vec::len).max().unwrap_or(1) as u32;
        let shards = options.shards.unwrap_or(widest);
        let max_ahead = check_outputs(client, &topology, shards).await?;

        let mut steps = Vec::new();
        if let Some(group) = &options.group {
            for (index, step) in topology.steps.iter().enumerate() {
                let mut settings = topology.settings(index);
                settings.extend(Some(options.revision.clone()).filter(|it| !it.is_empty()));
                // A topic that is deleted and created again starts at another watermark, so its id
                // is a setting.
                for node in &step.upstreams {
                    let Node::Input(input) = *node else { continue };
                    let topic = admin.topic(&topology.inputs[input].topic).await?;
                    settings.push(format!("topic {} with the id {}", topic.name, topic.id));
                }
                steps.push(StepTopics::open(client, group, &step.name, shards, settings).await?);
            }
        }
        let is_shared = options.group.is_some();
        let batch =
            steps.iter().map(|it| it.max_batch_bytes / 2).fold(SHUFFLE_BATCH_BYTES, u64::min);
        let full = if is_shared { COMMIT_BYTES } else { LOCAL_COMMIT_BYTES };
        let shards = (0..topology.steps.len()).map(|at| steps.get(at).map_or(1, |it| it.shards));
        let layout = Layout {
            partitions,
            shards: shards.collect(),
            is_shared,
            sizes: Sizes { batch: batch as usize, full, overflow: OVERFLOW_BYTES },
            max_entries: options.max_entries,
            state_dir: options.state_dir.clone(),
        };
        let copy_id = options.static_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let (client, options) = (client.clone(), Arc::new(options));
        Ok(Plan { client, topology, readers, options, layout, steps, ends, max_ahead, copy_id })
    }

    pub fn group(&self) -> &str {
        self.options.group.as_deref().unwrap_or_default()
    }

    /// Returns the input or the step that reads `topic`.
    #[inline]
    pub fn node(&self, topic: &str) -> Node {
        let input = self.topology.inputs.iter().position(|it| it.topic == topic).map(Node::Input);
        let step = || self.steps.iter().position(|it| it.shuffle == topic).map(Node::Step);
        input.or_else(step).expect("the job subscribes to nothing else")
    }

    /// A target's topic, and its partition unless the key picks that.
    pub fn address(&self, target: Target) -> (&str, Option<u32>) {
        match target {
            Target::Output(output) => (&self.topology.outputs[output].topic, None),
            Target::Shuffle { step, shard } => (&self.steps[step].shuffle, Some(shard)),
            Target::State { step, shard } => (&self.steps[step].state, Some(shard)),
        }
    }

    /// How many milliseconds ahead of the job's clock an event time may be for the target's topic.
    pub fn max_ahead(&self, target: Target) -> i64 {
        if let Target::Output(output) = target { self.max_ahead[output] } else { i64::MAX }
    }

    /// Combines the inputs' filters into one expression, because a consumer has only one filter.
    pub fn filter(&self) -> String {
        let filtered = self.topology.inputs.iter().filter(|input| !input.filter.is_empty());
        let parts = filtered.map(|it| format!("(topic != {:?} || ({}))", it.topic, it.filter));
        Vec::from_iter(parts).join(" && ")
    }

    /// The topics that are read whole: the inputs without a filter, and the shuffle topics.
    pub fn unfiltered_topics(&self) -> Vec<String> {
        let inputs = self.topology.inputs.iter().filter(|input| input.filter.is_empty());
        let inputs = inputs.map(|input| input.topic.clone());
        inputs.chain(self.steps.iter().map(|step| step.shuffle.clone())).collect()
    }
}

fn check_names(topology: &Topology, options: &Options) -> Result<()> {
    let fits = |group: &str| {
        (1..=MAX_GROUP_NAME).contains(&group.len())
            && group.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let mistake = match &options.group {
        None if options.static_id.is_some() => "only a job in a group has a static id".into(),
        Some(group) if !topology.steps.is_empty() && !fits(group) => format!(
            "a job's topics are named after its group, so {group:?} will not do; use up to {MAX_GROUP_NAME} \
             ASCII letters, digits, '.', '_' and '-'"
        ),
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(mistake))
}

/// Creates the outputs that are tables. Returns how far ahead an event time may be for each output.
async fn check_outputs(client: &Client, topology: &Topology, partitions: u32) -> Result<Vec<i64>> {
    let mut max_ahead = Vec::new();
    for output in &topology.outputs {
        let name = &output.topic;
        if output.is_table {
            let table = NewTopic::new(name).partitions(partitions).set("cleanup.policy", "compact");
            topics::make(client, table.if_not_exists(true), name).await?;
        }
        let topic = client.admin().topic(name).await?;
        if !topic.compacted && output.is_table {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {name:?} is not compacted, so it cannot hold a table; name a new one"
            )));
        }
        let limit = topic.max_time_ahead.map(|limit| limit.as_millis() as i64);
        max_ahead.push(limit.map_or(i64::MAX, |millis| (millis - CLOCK_SKEW_MS).max(0)));
    }
    Ok(max_ahead)
}

/// The job's clock, in epoch milliseconds.
pub fn now() -> i64 {
    Timestamp::from(std::time::SystemTime::now()).0
}
