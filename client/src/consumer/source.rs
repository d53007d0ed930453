//! What a consumer reads.

use crate::Position;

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
    pub(crate) topic: String,
    pub(crate) partitions: Vec<u32>,
    pub(super) from: Option<Position>,
    pub(crate) until: Option<Position>,
}

impl Source {
    /// Every partition of a topic. Unless it has an end, that includes partitions that are added
    /// later, each from its start.
    pub fn topic(name: impl Into<String>) -> Source {
        Source { topic: name.into(), partitions: Vec::new(), from: None, until: None }
    }

    /// Only these partitions, if any are given. A group's member cannot choose.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u32>) -> Source {
        self.partitions.extend(partitions);
        self.partitions.sort_unstable();
        self.partitions.dedup();
        self
    }

    /// Begins here, as it lies when the consumer is built, wherever the group has no bookmark. The
    /// default is the start.
    ///
    /// With an event time, no record with an earlier one is yielded, however the times are ordered. A
    /// group's bookmarks must not pass unread records, so in a group the time only picks the first offset.
    pub fn start_at(self, position: impl Into<Position>) -> Source {
        Source { from: Some(position.into()), ..self }
    }

    /// Ends before this position, as it lies when the consumer is built. An offset past the end is
    /// waited for. A group's member also waits for the other members to commit as far, unless its
    /// commits are manual.
    ///
    /// With an event time, it reads to the present end and yields exactly the records with an earlier
    /// one. In a group it ends at the first record with that time or later, where the next run goes on.
    pub fn until(self, position: impl Into<Position>) -> Source {
        Source { until: Some(position.into()), ..self }
    }
}

impl From<&str> for Source {
    fn from(name: &str) -> Source {
        Source::topic(name)
    }
}

impl From<String> for Source {
    fn from(name: String) -> Source {
        Source::topic(name)
    }
}
