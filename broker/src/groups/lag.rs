//! How far a group is behind in each of its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidelog_coordinator::group::{Bookmark, Group};
use tidelog_protocol::{Offset, Result};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;

use super::Groups;
use super::bookmarks::{for_native_reader, in_current_epoch};
use crate::partitions::Topic;

/// A group's bookmark and lag in one partition.
pub struct PartitionLag {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub bookmark: Option<Bookmark>,
    /// The id of the member that holds the partition.
    pub member: Option<String>,
    pub progress: Result<Progress>,
}

/// How far a reader is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub start: Offset,
    pub end: Offset,
    /// The records left to read.
    pub lag: u64,
    /// How long ago the oldest of them was appended.
    pub age: Duration,
    /// How long until that record expires.
    pub expires_in: Option<Duration>,
}

impl Groups {
    /// The group's lag in each partition of its topics that pass `is_shown`, by topic name and partition.
    pub fn partition_lags(
        &self,
        group: &Group,
        is_shown: impl Fn(&Topic) -> bool,
    ) -> Vec<PartitionLag> {
        let members = self.describe_members(group);
        let held = members
            .iter()
            .flat_map(|it| it.partitions.iter().chain(&it.finishing).map(|log| (log, &it.id)));
        let holders: BTreeMap<&LogId, &String> = held.collect();
        let mut lags = Vec::new();
        for topic in self.topics_of(group).into_iter().filter(|it| is_shown(it)) {
            lags.extend(topic.replicas.iter().map(|replica| {
                let stored = group.bookmarks.get(&replica.id).cloned();
                let bookmark = stored
                    .and_then(|it| for_native_reader(replica, it))
                    .map(|it| in_current_epoch(replica, it));
                let offset = Offset(bookmark.as_ref().map_or(0, |it| it.offset));
                PartitionLag {
                    topic: topic.clone(),
                    partition: replica.id.partition,
                    bookmark,
                    member: holders.get(&replica.id).map(|id| (*id).clone()),
                    progress: self.progress(&topic, replica, offset),
                }
            }));
        }
        lags
    }

    fn progress(&self, topic: &Topic, replica: &Replica, offset: Offset) -> Result<Progress> {
        let (now, settings) =
            (self.partitions.now(), self.partitions.settings_in_force(&topic.def));
        replica.snapshot()?.read(|view| {
            let from = offset.max(view.start);
            let age = view.next_append_time(from)?.map(|appended| now.since(appended));
            let ttl = settings.ttl.filter(|_| !settings.paused);
            Ok(Progress {
                start: view.start,
                end: view.end,
                lag: view.count(from..view.end)?,
                age: age.unwrap_or_default(),
                expires_in: ttl.zip(age).map(|(ttl, age)| ttl.saturating_sub(age)),
            })
        })
    }
}
