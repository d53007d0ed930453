//! Which topics a member reads: some by name, and those that match its patterns.

use std::collections::BTreeMap;

use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::catalog::{check_name, compile_pattern};

const MAX_TOPICS: usize = 10_000;
const MAX_PATTERNS: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Subscription {
    #[prost(string, repeated, tag = "1")]
    pub topics: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub patterns: Vec<String>,
    /// Who subscribes. The patterns match only topics that this user may read.
    #[prost(string, tag = "3")]
    pub user: String,
    /// Set if nobody has checked that the user may read `topics`, as for a classic member. They then
    /// match only if the user may.
    #[prost(bool, tag = "4")]
    pub is_unchecked: bool,
}

/// Topics, each with its number of partitions.
pub type PartitionCounts = BTreeMap<Uuid, u32>;

/// The topics that exist.
#[derive(Default)]
pub struct TopicList {
    /// Changes whenever the list does.
    pub version: u64,
    by_name: BTreeMap<String, (Uuid, u32)>,
    names: BTreeMap<Uuid, String>,
    may_read: Option<MayRead>,
}

/// Whether a user may read a topic.
type MayRead = Box<dyn Fn(&str, &str) -> bool + Send + Sync>;

impl TopicList {
    pub fn new(version: u64, topics: impl IntoIterator<Item = (String, Uuid, u32)>) -> TopicList {
        let mut list = TopicList { version, ..TopicList::default() };
        for (name, id, partitions) in topics {
            list.names.insert(id, name.clone());
            list.by_name.insert(name, (id, partitions));
        }
        list
    }

    /// Limits what a subscription matches to the topics for which `may_read(user, topic)` holds.
    pub fn guarded_by(
        self,
        may_read: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
    ) -> TopicList {
        TopicList { may_read: Some(Box::new(may_read)), ..self }
    }

    pub fn name_of(&self, id: Uuid) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    /// The log of a partition, if the partition exists.
    pub(super) fn log(&self, topic: &str, partition: u32) -> Option<LogId> {
        let &(topic, partitions) = self.by_name.get(topic)?;
        (partition < partitions).then_some(LogId { topic, partition })
    }
}

impl Subscription {
    pub fn check(&self) -> Result<()> {
        if self.topics.len() > MAX_TOPICS || self.patterns.len() > MAX_PATTERNS {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "a member subscribes to at most {MAX_TOPICS} topics and {MAX_PATTERNS} patterns"
            )));
        }
        self.topics.iter().try_for_each(|name| check_name(name))?;
        self.patterns.iter().try_for_each(|pattern| compile_pattern(pattern).map(drop))
    }

    pub(super) fn resolve(&self, list: &TopicList) -> PartitionCounts {
        let may_read = |name: &str| list.may_read.as_ref().is_none_or(|it| it(&self.user, name));
        let named = self.topics.iter().filter(|name| !self.is_unchecked || may_read(name));
        let mut counts: PartitionCounts =
            named.filter_map(|name| list.by_name.get(name)).copied().collect();
        for pattern in self.patterns.iter().filter_map(|pattern| compile_pattern(pattern).ok()) {
            let matching =
                list.by_name.iter().filter(|(name, _)| pattern.is_match(name) && may_read(name));
            counts.extend(matching.map(|(_, topic)| *topic));
        }
        counts
    }
}
