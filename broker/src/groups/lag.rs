//! How far a group is behind in each of its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_coordinator::group::{Bookmark, Group};
use tidelog_protocol::{Offset, Result};
use tidelog_storage::folder::Replica;

use super::Groups;
use super::bookmarks::{for_native_reader, in_current_epoch};
use crate::partitions::{Partitions, Query, Topic};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    pub async fn partition_lags(
        &self,
        group: &Group,
        is_shown: impl Fn(&Topic) -> bool,
    ) -> Vec<PartitionLag> {
        let mut holders = BTreeMap::new();
        for member in self.describe_members(group) {
            let held = member.partitions.iter().chain(&member.finishing);
            holders.extend(held.map(|log| (*log, member.id.clone())));
        }
        let (mut lags, mut topics) = (Vec::new(), self.topics_of(group));
        topics.retain(|topic| is_shown(topic));
        for topic in topics {
            let stored = |partition| group.bookmarks.get(&topic.log(partition)).cloned();
            let queries = (0..topic.def.partitions())
                .map(|it| (it, GetProgress { stored: stored(it) }))
                .collect();
            let replies = self.partitions.ask_each(&topic, queries).await;
            lags.extend(topic.replicas.iter().zip(replies).map(|(replica, reply)| {
                let partition = replica.id.partition;
                let (bookmark, progress) = match reply {
                    Ok((bookmark, progress)) => (bookmark, Ok(progress)),
                    Err(error) => (interpret(replica, stored(partition)), Err(error)),
                };
                PartitionLag {
                    topic: topic.clone(),
                    partition,
                    bookmark,
                    member: holders.remove(&replica.id),
                    progress,
                }
            }));
        }
        lags
    }
}

fn interpret(replica: &Replica, stored: Option<Bookmark>) -> Option<Bookmark> {
    stored.and_then(|it| for_native_reader(replica, it)).map(|it| in_current_epoch(replica, it))
}

/// Asks what a stored bookmark means now, and how far it is behind.
#[derive(Clone, Serialize, Deserialize)]
pub struct GetProgress {
    stored: Option<Bookmark>,
}

impl GetProgress {
    /// For a reader who has reached `offset` in `epoch`.
    pub fn at(offset: Offset, epoch: u64) -> GetProgress {
        GetProgress { stored: Some(Bookmark { offset: offset.0, epoch, ..Bookmark::default() }) }
    }
}

impl Query for GetProgress {
    const NAME: &str = "progress";
    type Reply = (Option<Bookmark>, Progress);

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Self::Reply> {
        let (now, settings) = (partitions.now(), partitions.settings_in_force(&topic.def));
        let replica = topic.replica(partition)?;
        let bookmark = interpret(replica, self.stored.clone());
        let progress = replica.snapshot()?.read(|view| {
            let from = Offset(bookmark.as_ref().map_or(0, |it| it.offset)).max(view.start);
            let age = view.next_append_time(from)?.map(|appended| now.since(appended));
            let ttl = settings.ttl.filter(|_| !settings.paused);
            Ok(Progress {
                start: view.start,
                end: view.end,
                lag: view.count(from..view.end)?,
                age: age.unwrap_or_default(),
                expires_in: ttl.zip(age).map(|(ttl, age)| ttl.saturating_sub(age)),
            })
        })?;
        Ok((bookmark, progress))
    }
}
