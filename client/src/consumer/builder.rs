//! Starts a consumer.

use std::time::Duration;

use super::Consumer;
use super::options::{Commits, GroupOptions, Missed, Options, ReadOptions, Reset};
use crate::debug::brief_debug;
use crate::{Client, Isolation, Result, Source};

/// Keeps every interval far from overflowing a clock.
const MAX_INTERVAL: Duration = Duration::from_secs(365 * 86_400);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// Makes a [`Consumer`]. It comes from [`Client::consumer`].
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    options: Options,
}

impl Client {
    /// Prepares a consumer, which needs something to [`subscribe`](ConsumerBuilder::subscribe) to.
    pub fn consumer(&self) -> ConsumerBuilder {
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
        let options = Options { sources, patterns, group, grouping, reading };
        ConsumerBuilder { client: self.clone(), options }
    }
}

impl ConsumerBuilder {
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

    /// Calls `tell` once with each field or header that the filter names and that no record has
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

    /// Uses the group's bookmarks without joining the group, and reads every subscribed partition.
    /// Commits are refused while the group has members.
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

    /// Calls `tell` for each reset, before any record from after the reset is yielded.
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

    /// Yields [`Unavailable`](crate::ErrorKind::Unavailable) each time the broker or a partition
    /// has been unreachable this long, and goes on trying. By default the consumer waits without
    /// reporting it.
    pub fn reconnect_timeout(mut self, timeout: Duration) -> Self {
        self.options.reading.reconnect_timeout = timeout;
        self.options.grouping.reconnect_timeout = timeout;
        self
    }

    /// Looks up the topics, fixes where each partition begins and ends, and joins the group if the
    /// consumer is to be a member.
    pub async fn build(self) -> Result<Consumer> {
        Consumer::start(self.client, self.options).await
    }
}

brief_debug!(ConsumerBuilder, sources: options.sources, group: options.group);
