//! What the clients did and saw. Each worker's events are in the order in which they befell it.
//!
//! The clients in `kafka/` print the same events as JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Tells a record from every other. It travels in a header, so that tombstones have one too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub writer: String,
    /// Rises with each record that the writer sends. None is ever sent twice.
    pub number: u64,
    /// For a copy, the offset of its original, in the partition of the same number.
    pub source: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    pub topic: String,
    pub partition: u32,
    pub key: String,
    pub stamp: Stamp,
}

/// A record that was sent, with its offset if it was acknowledged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub record: Record,
    pub offset: Option<u64>,
}

/// What a client was told of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Acknowledged, or committed.
    Done,
    /// Definitely refused, or aborted.
    Refused,
    Unknown,
}

/// One thing that befell a worker. A bookmark is known by a number in its metadata, and 0 is none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Wrote { write: Write, outcome: Outcome },
    Transacted { writes: Vec<Write>, outcome: Outcome },
    Read { record: Record, offset: u64 },
    Bookmarked { group: String, number: u64, outcome: Outcome },
    FoundBookmark { group: String, number: u64 },
    Visited,
    Failed { error: String },
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub worker: String,
    pub fact: Fact,
}

impl Fact {
    /// Whether it shows that the worker is getting its job done.
    pub fn is_progress(&self) -> bool {
        match self {
            Fact::Wrote { outcome, .. }
            | Fact::Transacted { outcome, .. }
            | Fact::Bookmarked { outcome, .. } => *outcome == Outcome::Done,
            Fact::Read { .. } | Fact::Visited => true,
            Fact::FoundBookmark { .. } | Fact::Failed { .. } | Fact::Stopped => false,
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { topic, partition, stamp: Stamp { writer, number, .. }, .. } = self;
        write!(f, "record {number} of {writer} in {topic}/{partition}")
    }
}
