//! How a job is divided into partitions and shards, and how much one copy of it may hold.

use std::path::PathBuf;

/// An input or a step, by its index in the topology. An input has partitions and a step has shards,
/// and each of those has a watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Input(usize),
    Step(usize),
}

#[derive(Clone, Debug)]
pub struct Layout {
    /// The partitions of each input.
    pub partitions: Vec<Vec<u32>>,
    /// How many shards each step has.
    pub shards: Vec<u32>,
    /// Whether the job runs in a group, so that shuffle batches and state go through the broker.
    pub is_shared: bool,
    pub sizes: Sizes,
    /// The most entries to keep in memory. More are moved to `state_dir`, or are an error without it.
    pub max_entries: usize,
    pub state_dir: Option<PathBuf>,
}

/// The limits on what is collected between two commits, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// A shuffle batch of this size takes no more records.
    pub batch: usize,
    /// A commit is due when this much has been collected.
    pub full: usize,
    /// Past this, a shard puts off the rest of its current batch until after the commit.
    pub overflow: usize,
}
