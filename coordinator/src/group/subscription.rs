//! Which topics a member reads: some by name, and those that match its patterns.

use std::collections::BTreeMap;

use tidelog_protocol::{ErrorKind, Result};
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
}

/// Topics, each with its number of partitions.
pub type Sizes = BTreeMap<Uuid, u32>;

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
type MayRead = Box<dyn Fn(&str, &str) -> bool + Send>;

impl TopicList {
    pub fn new(version: u64, topics: impl IntoIterator<Item = (String, Uuid, u32)>) -> TopicList {
        let mut list = TopicList { version, ..TopicList::default() };
        for (name, id, partitions) in topics {
            list.names.insert(id, name.clone());
            list.by_name.insert(name, (id, partitions));
        }
        list
    }

    pub fn guarded_by(self, may_read: impl Fn(&str, &str) -> bool + Send + 'static) -> TopicList {
        TopicList { may_read: Some(Box::new(may_read)), ..self }
    }

    pub fn name_of(&self, id: Uuid) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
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

    pub(super) fn resolve(&self, list: &TopicList) -> Sizes {
        let named = self.topics.iter().filter_map(|name| list.by_name.get(name));
        let mut sizes: Sizes = named.copied().collect();
        let may_read = |name| list.may_read.as_ref().is_none_or(|it| it(&self.user, name));
        for pattern in self.patterns.iter().filter_map(|pattern| compile_pattern(pattern).ok()) {
            let matching =
                list.by_name.iter().filter(|(name, _)| pattern.is_match(name) && may_read(name));
            sizes.extend(matching.map(|(_, topic)| *topic));
        }
        sizes
    }
}
