//! A consumer's options: what it reads, how it reads, and how it takes part in its group.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use crate::{ErrorKind, Isolation, Offset, Result, Source};

/// When a consumer moves its group's bookmarks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Commits {
    /// At least once: in the background, and only past an unbroken run of records that have been
    /// marked [`done`](crate::Record::done), in any order and on any task.
    #[default]
    WhenDone,
    /// Only when `Consumer::commit` or `Consumer::commit_bookmarks` is called.
    Manual,
    /// At most once: before records are yielded, a reply at a time. A crash loses the rest of the
    /// reply, and a close or a handover loses nothing.
    BeforeYielding,
    /// Exactly once: with each transaction that is [begun with](crate::TransactionalProducer::begin_with)
    /// this consumer. A revoked partition is kept until what was yielded from it has been committed.
    InTransaction,
}

impl Commits {
    /// Whether bookmarks move only when the application says so.
    pub(super) fn are_explicit(self) -> bool {
        matches!(self, Commits::Manual | Commits::InTransaction)
    }
}

/// What a consumer does when the records at its position have expired or been trimmed.
///
/// The policy also decides how a consumer learns that compaction has purged tombstones which it had
/// not read. With `Fail`, it yields [`TombstonesMissed`](crate::ErrorKind::TombstonesMissed) once.
/// With the others, it calls [`on_missed`](crate::ConsumerBuilder::on_missed). Either way it reads
/// on from its position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// Yields [`OffsetOutOfRange`](crate::ErrorKind::OffsetOutOfRange), and stops reading the
    /// partition until it is told to [`seek`](crate::Consumer::seek).
    #[default]
    Fail,
    /// Goes on at the oldest retained record.
    ToStart,
    /// Goes on at the next record to arrive.
    ToEnd,
}

/// Offsets that a consumer passed over because of its [`Reset`] policy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missed {
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The first offset that was missed.
    pub from: Offset,
    /// How many were missed.
    pub offsets: u64,
    /// If true, the records at these offsets are still read, but compaction has purged tombstones
    /// from among them. A copy of the topic may hold deleted keys, and should be made again.
    pub only_tombstones: bool,
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Missed { topic, partition, from, offsets, only_tombstones } = self;
        let (position, end) =
            (format!("partition {partition} of topic {topic:?}"), *from + *offsets);
        match only_tombstones {
            true => write!(
                f,
                "may have missed deletions in {position}: tombstones between offsets {from} and {end} \
                 outlived delete.retention.ms unread; make any copy of the topic again from its start"
            ),
            false => write!(
                f,
                "missed {offsets} {} in {position}, which expired or were trimmed; going on from offset {end}",
                if *offsets == 1 { "offset" } else { "offsets" }
            ),
        }
    }
}

pub(super) struct Options {
    pub sources: Vec<Source>,
    pub patterns: Vec<String>,
    pub group: Option<String>,
    pub grouping: GroupOptions,
    pub reading: ReadOptions,
}

pub(super) struct ReadOptions {
    pub isolation: Isolation,
    pub filter: String,
    pub on_missing_path: Box<dyn FnMut(String) + Send>,
    /// The topics whose every record passes the filter, so that their records need not have its
    /// paths.
    pub unfiltered_topics: Vec<String>,
    pub reset: Reset,
    pub on_missed: Box<dyn FnMut(Missed) + Send>,
    pub prefetch_bytes: u64,
    pub refresh_interval: Duration,
    pub reconnect_timeout: Duration,
}

#[derive(Debug)]
pub(super) struct GroupOptions {
    pub standalone: bool,
    pub commits: Commits,
    pub commit_interval: Duration,
    pub static_id: String,
    pub client_name: String,
    pub session_timeout: Duration,
    pub stuck_timeout: Duration,
    pub reconnect_timeout: Duration,
}

impl Options {
    pub fn joins(&self) -> bool {
        self.group.is_some() && !self.grouping.standalone
    }

    pub fn check(&self) -> Result<()> {
        let topics: HashSet<_> = self.sources.iter().map(|source| &source.topic).collect();
        let problem = if self.sources.is_empty() && self.patterns.is_empty() {
            "the consumer has nothing to read; subscribe it to a topic"
        } else if !self.joins() && !self.patterns.is_empty() {
            "only a group's member can subscribe to a pattern; give the consumer a group"
        } else if !self.joins() && !self.grouping.static_id.is_empty() {
            "only a group's member has a static id; give the consumer a group"
        } else if self.joins() && self.sources.iter().any(|source| !source.partitions.is_empty()) {
            "a group chooses its members' partitions; subscribe to whole topics, or be `standalone`"
        } else if self.joins() && topics.len() < self.sources.len() {
            "a group's member subscribes to each topic once"
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidArgument.because(problem))
    }
}
