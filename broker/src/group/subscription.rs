//! Which topics a member reads: some by name, and those that match its patterns.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

use crate::catalog::check_name;

const MAX_TOPICS: usize = 10_000;
const MAX_PATTERNS: usize = 16;
const MAX_PATTERN_LEN: usize = 1024;
/// Matching takes time in proportion to this and to the length of the name, whatever the pattern.
const MAX_COMPILED_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Subscription {
    #[prost(string, repeated, tag = "1")]
    pub topics: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub patterns: Vec<String>,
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
}

impl TopicList {
    pub fn new(version: u64, topics: impl IntoIterator<Item = (String, Uuid, u32)>) -> TopicList {
        let mut list = TopicList { version, ..TopicList::default() };
        for (name, id, partitions) in topics {
            list.names.insert(id, name.clone());
            list.by_name.insert(name, (id, partitions));
        }
        list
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
        self.patterns.iter().try_for_each(|pattern| compile(pattern).map(drop))
    }

    pub(super) fn resolve(&self, list: &TopicList) -> Sizes {
        let named = self.topics.iter().filter_map(|name| list.by_name.get(name));
        let mut sizes: Sizes = named.copied().collect();
        for pattern in self.patterns.iter().filter_map(|pattern| compile(pattern).ok()) {
            let matching = list.by_name.iter().filter(|(name, _)| pattern.is_match(name));
            sizes.extend(matching.map(|(_, topic)| *topic));
        }
        sizes
    }
}

/// The expression that matches whole names.
fn compile(pattern: &str) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_LEN {
        return Err(ErrorKind::InvalidArgument
            .because(format!("a pattern has at most {MAX_PATTERN_LEN} bytes")));
    }
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, so that a stray bracket cannot pair up with those put around it.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|cause| {
        ErrorKind::InvalidArgument
            .because(format!("{pattern:?} is not a regular expression: {cause}"))
    })
}
