//! What a consumer reads, and how.

use std::fmt;
use std::time::Duration;

use crate::{Client, Consumer, Offset, Position, Result};

/// A topic or some of its partitions, with where to begin and end. A plain name converts to one
/// that follows the whole topic. For a different range in each partition, give several.
///
/// ```
/// use tidelog_client::{Offset, Position, Source};
///
/// let all_there_is = Source::topic("orders").until(Position::End);
/// let ten = Source::topic("orders").partitions([3]).start_at(Offset(10)).until(Offset(20));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    pub(super) topic: String,
    pub(super) partitions: Vec<u32>,
    pub(super) from: Option<Position>,
    pub(super) until: Option<Position>,
}

impl Source {
    /// Every partition of a topic. Unless it has an end, that includes partitions that are added
    /// later, each from its start.
    pub fn topic(name: impl Into<String>) -> Source {
        Source { topic: name.into(), partitions: Vec::new(), from: None, until: None }
    }

    /// Only these partitions, if any are given.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u32>) -> Source {
        self.partitions.extend(partitions);
        self.partitions.sort_unstable();
        self.partitions.dedup();
        self
    }

    /// Begins here. The default is the group's bookmark if there is one, and else the start.
    pub fn start_at(self, position: impl Into<Position>) -> Source {
        Source { from: Some(position.into()), ..self }
    }

    /// Ends before this position, as it lies when the consumer is built. An offset past the end is
    /// waited for.
    pub fn until(self, position: impl Into<Position>) -> Source {
        Source { until: Some(position.into()), ..self }
    }
}

impl From<&str> for Source {
    fn from(name: &str) -> Source {
        Source::topic(name)
    }
}

/// What a consumer does when the records at its position have expired or been trimmed.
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
}

pub(super) struct Options {
    pub sources: Vec<Source>,
    pub group: Option<String>,
    pub reset: Reset,
    pub on_missed: Box<dyn FnMut(Missed) + Send>,
    pub prefetch_bytes: u64,
    pub refresh_interval: Duration,
    pub reconnect_timeout: Duration,
}

/// Makes a [`Consumer`]. It comes from [`Client::consumer`].
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    options: Options,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client) -> Self {
        let options = Options {
            sources: Vec::new(),
            group: None,
            reset: Reset::Fail,
            on_missed: Box::new(drop),
            prefetch_bytes: 8 << 20,
            refresh_interval: Duration::from_secs(5),
            reconnect_timeout: Duration::from_secs(60),
        };
        ConsumerBuilder { client, options }
    }

    /// Adds a topic's name or a [`Source`] to what is read. No partition may be given twice.
    pub fn subscribe(mut self, source: impl Into<Source>) -> Self {
        self.options.sources.push(source.into());
        self
    }

    /// The group whose bookmarks say where to begin, and to which [`Consumer::commit`] writes.
    /// Consumers of one group do not share out the partitions: each reads all that it is given.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.options.group = Some(name.into());
        self
    }

    /// What to do when a position has expired. The default is [`Reset::Fail`].
    pub fn reset(mut self, policy: Reset) -> Self {
        self.options.reset = policy;
        self
    }

    /// Has `tell` called for each reset, before any record from after it is yielded.
    pub fn on_missed(mut self, tell: impl FnMut(Missed) + Send + 'static) -> Self {
        self.options.on_missed = Box::new(tell);
        self
    }

    /// How far the broker may run ahead of the application, over all partitions. The default is
    /// 8 MiB. The last reply can overshoot it.
    pub fn prefetch_bytes(mut self, bytes: u64) -> Self {
        self.options.prefetch_bytes = bytes.max(1);
        self
    }

    /// How often to look for added partitions. The default is 5 seconds.
    pub fn refresh_interval(mut self, interval: Duration) -> Self {
        self.options.refresh_interval = interval;
        self
    }

    /// How long the broker or a partition may be unavailable before the consumer yields an error.
    /// The default is a minute.
    pub fn reconnect_timeout(mut self, timeout: Duration) -> Self {
        self.options.reconnect_timeout = timeout;
        self
    }

    /// Looks up the topics and bookmarks, and fixes where each partition begins and ends.
    pub async fn build(self) -> Result<Consumer> {
        Consumer::start(self.client, self.options).await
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
