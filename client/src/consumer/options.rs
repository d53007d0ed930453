//! How a consumer reads, and how it deals with its group.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use super::driver::Driver;
use crate::{Client, Consumer, ErrorKind, Isolation, Offset, Result, Source};

/// Keeps every interval far from overflowing a clock.
const MAX_INTERVAL: Duration = Duration::from_secs(365 * 86_400);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// When a consumer moves its group's bookmarks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Commits {
    /// At least once: in the background, and only past an unbroken run of records that have been
    /// marked [`done`](crate::Record::done), in any order and on any task.
    #[default]
    WhenDone,
    /// Only when [`Consumer::commit`] or [`Consumer::commit_bookmarks`] is called.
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
/// It also decides how a consumer learns that compaction has purged tombstones which it had not read.
/// With `Fail`, it yields [`TombstonesMissed`](crate::ErrorKind::TombstonesMissed) once. With the
/// others, it tells [`on_missed`](ConsumerBuilder::on_missed). Either way it reads on from where it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// Yields [`OffsetOutOfRange`](crate::ErrorKind::OffsetOutOfRange), and stops reading the
    /// partition until it is told to [`seek`](Consumer::seek).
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

impl std::fmt::Display for Missed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Missed { topic, partition, from, offsets, only_tombstones } = self;
        let (place, end) = (format!("partition {partition} of topic {topic:?}"), *from + *offsets);
        match only_tombstones {
            true => write!(
                f,
                "may have missed deletions in {place}: tombstones between offsets {from} and {end} \
                 outlived delete.retention.ms unread; make any copy of the topic again from its start"
            ),
            false => write!(
                f,
                "missed {offsets} {} in {place}, which expired or were trimmed; going on from offset {end}",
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
    /// The topics of which the filter picks every record, so that they need not have its paths.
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

/// Makes a [`Consumer`]. It comes from [`Client::consumer`].
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    options: Options,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client) -> Self {
        let reading = ReadOptions {
            isolation: Isolation::Committed,
            filter: String::new(),
            on_missing_path: Box::new(drop),
            unfiltered_topics: Vec::new(),
            reset: Reset::Fail,
            on_missed: Box::new(drop),
            prefetch_bytes: 8 << 20,
            refresh_interval: Duration::from_secs(5),
            reconnect_timeout: Duration::MAX,
        };
        let grouping = GroupOptions {
            standalone: false,
            commits: Commits::WhenDone,
            commit_interval: Duration::from_secs(1),
            static_id: String::new(),
            client_name: format!("pid {}", std::process::id()),
            session_timeout: Duration::from_secs(10),
            stuck_timeout: Duration::from_secs(300),
            reconnect_timeout: reading.reconnect_timeout,
        };
        let (sources, patterns, group) = Default::default();
        ConsumerBuilder { client, options: Options { sources, patterns, group, grouping, reading } }
    }

    /// Adds a topic's name or a [`Source`] to what is read. No partition may be given twice.
    pub fn subscribe(mut self, source: impl Into<Source>) -> Self {
        self.options.sources.push(source.into());
        self
    }

    /// For a group's member, adds every topic whose whole name matches a regular expression, now or
    /// later.
    pub fn subscribe_pattern(mut self, pattern: impl Into<String>) -> Self {
        self.options.patterns.push(pattern.into());
        self
    }

    /// Has the broker send only the records that an expression picks, such as `value.delay > 60`. It is a
    /// subset of CEL over `key`, `value`, `headers` and the times. Bookmarks move past the other records.
    pub fn filter(mut self, expression: impl Into<String>) -> Self {
        self.options.reading.filter = expression.into();
        self
    }

    /// Has `tell` called once with each field or header that the filter names and that no record has
    /// had, such as `value.after.id`. That happens when the consumer has caught up, or is closed.
    pub fn on_missing_path(mut self, tell: impl FnMut(String) + Send + 'static) -> Self {
        self.options.reading.on_missing_path = Box::new(tell);
        self
    }

    pub(crate) fn unfiltered_topics(mut self, topics: Vec<String>) -> Self {
        self.options.reading.unfiltered_topics = topics;
        self
    }

    /// Joins a group, whose members share out the partitions and begin at its bookmarks.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.options.group = Some(name.into());
        self
    }

    /// Uses the group's bookmarks without joining it, and reads all that it is given. Its commits
    /// are refused while the group has members.
    pub fn standalone(mut self, standalone: bool) -> Self {
        self.options.grouping.standalone = standalone;
        self
    }

    /// When to commit. The default is [`Commits::WhenDone`].
    pub fn commits(mut self, commits: Commits) -> Self {
        self.options.grouping.commits = commits;
        self
    }

    /// How often what is done is committed. The default is a second.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.options.grouping.commit_interval = interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        self
    }

    /// A name that this copy of the application keeps over restarts. If it is back within the
    /// session timeout, it gets the same partitions, and no other member notices.
    pub fn static_id(mut self, id: impl Into<String>) -> Self {
        self.options.grouping.static_id = id.into();
        self
    }

    /// What `tidelog group describe` calls this member. The default has its process id.
    pub fn client_name(mut self, name: impl Into<String>) -> Self {
        self.options.grouping.client_name = name.into();
        self
    }

    /// How long the group waits for a member that has crashed or is cut off: 10 seconds by default,
    /// and from 100 ms to an hour. Heartbeats are sent in the background.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.options.grouping.session_timeout = timeout.min(MAX_INTERVAL);
        self
    }

    /// A member that is not polled for this long, or leaves one record not done, gives its
    /// partitions to the others, and joins again when it is next polled. The default is 5 minutes.
    pub fn stuck_timeout(mut self, timeout: Duration) -> Self {
        self.options.grouping.stuck_timeout = timeout.clamp(MIN_INTERVAL, MAX_INTERVAL);
        self
    }

    /// What is seen of transactions. The default is [`Isolation::Committed`], with which the end of a
    /// partition is where its oldest open transaction begins.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.options.reading.isolation = isolation;
        self
    }

    /// What to do when a position has expired. The default is [`Reset::Fail`].
    pub fn reset(mut self, policy: Reset) -> Self {
        self.options.reading.reset = policy;
        self
    }

    /// Has `tell` called for each reset, before any record from after it is yielded.
    pub fn on_missed(mut self, tell: impl FnMut(Missed) + Send + 'static) -> Self {
        self.options.reading.on_missed = Box::new(tell);
        self
    }

    /// How far the broker may run ahead of the application, over all partitions. The default is
    /// 8 MiB. The last reply can overshoot it.
    pub fn prefetch_bytes(mut self, bytes: u64) -> Self {
        self.options.reading.prefetch_bytes = bytes.max(1);
        self
    }

    /// How often to ask again for a partition that is unavailable, and outside a group to look for
    /// added partitions. The default is 5 seconds.
    pub fn refresh_interval(mut self, interval: Duration) -> Self {
        self.options.reading.refresh_interval = interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        self
    }

    /// Yields [`Unavailable`](ErrorKind::Unavailable) each time the broker or a partition has been
    /// away this long, and goes on trying. By default the consumer waits in silence.
    pub fn reconnect_timeout(mut self, timeout: Duration) -> Self {
        self.options.reading.reconnect_timeout = timeout;
        self.options.grouping.reconnect_timeout = timeout;
        self
    }

    /// Looks up the topics, fixes where each partition begins and ends, and joins the group.
    pub async fn build(self) -> Result<Consumer> {
        Driver::start(self.client, self.options).await.map(super::Consumer)
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { sources, group, .. } = &self.options;
        f.debug_struct("ConsumerBuilder")
            .field("sources", sources)
            .field("group", group)
            .finish_non_exhaustive()
    }
}
