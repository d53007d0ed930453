//! Turns the files of a backup into a data folder that is safe to serve.
//!
//! A backup is older than the broker that it was taken from. That broker has since given out more
//! producer ids and epochs, and the backup's records have since aged. A restore therefore fences
//! every transactional id, and pauses expiry wherever the first start would delete records.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_protocol::{Result, Timestamp};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::{Error, Folder};
use crate::broker::Broker;
use crate::partitions::Topic;

/// A topic in a data folder's catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicName {
    /// The topic's name.
    pub name: String,
    /// The topic's id, with which the folder names of its logs begin.
    pub id: String,
}

/// A restored topic whose expiry has been paused, because it would otherwise lose records as soon
/// as the broker starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PausedTopic {
    /// The topic's name.
    pub topic: String,
    /// How many records are past the topic's TTL or its size cap.
    pub records: u64,
    /// Whether the topic has tombstones that are past `delete.retention.ms`.
    pub tombstones: bool,
}

impl Folder {
    /// The topics in the order of their names, or `None` if the catalog or the checkpoint is damaged.
    pub fn topics(&self) -> Result<Option<Vec<TopicName>>, Error> {
        if self.checkpoint_damage.is_some()
            || !self.audit(LogId::CATALOG, &mut |_| {})?.findings.is_empty()
        {
            return Ok(None);
        }
        let live = self.catalog.topics().filter(|it| !it.is_deleted());
        let names = live.map(|it| TopicName { name: it.name().to_owned(), id: it.id.to_string() });
        let mut topics = Vec::from_iter(names);
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Some(topics))
    }

    /// Removes these topics' logs from the checkpoint, so that their files, which were not copied,
    /// are not reported as lost.
    pub fn forget_records_of(&mut self, topics: &[TopicName]) -> Result<(), Error> {
        // A damaged checkpoint is left as it is, for `verify` to report.
        if topics.is_empty() || self.checkpoint_damage.is_some() {
            return Ok(());
        }
        let ids = BTreeSet::from_iter(topics.iter().map(|it| it.id.as_str()));
        self.checkpoints.retain(|log| !ids.contains(log.topic.to_string().as_str()));
        Ok(self.checkpoints.rewrite()?)
    }

    /// Readies the folder for its first start. It deletes the topics that are `left_out`, and pauses
    /// expiry on each of the others that would lose records or tombstones at once.
    pub fn finish_restore(self, left_out: &[TopicName]) -> Result<Vec<PausedTopic>, Error> {
        let tombstones_since = self.oldest_tombstones();
        self.with_broker(async |broker| {
            // The broker that was backed up has gone on to give out more producer ids and epochs.
            broker.transactions.fence_all_ids(false).await?;
            // A new cluster id keeps this folder's backups apart from that broker's, which may be
            // newer.
            broker.topics.renew_cluster_id().await?;
            for topic in left_out {
                broker.topics.delete(&topic.name).await?;
            }
            let mut paused = Vec::new();
            for topic in broker.partitions.topics() {
                let since = tombstones_since.get(&topic.def.id).copied();
                paused.extend(pause_if_expiring(broker, &topic, since).await?);
            }
            Ok(paused)
        })
    }

    /// For each topic id, when its oldest tombstone began its grace period.
    fn oldest_tombstones(&self) -> BTreeMap<Uuid, Timestamp> {
        let mut oldest = BTreeMap::new();
        for log in self.checkpoints.logs() {
            let state = self.checkpoints.state(log);
            for since in state.segments().iter().filter_map(|it| it.tombstones_since) {
                let time = oldest.entry(log.topic).or_insert(since);
                *time = since.min(*time);
            }
        }
        oldest
    }
}

async fn pause_if_expiring(
    broker: &Broker,
    topic: &Topic,
    tombstones_since: Option<Timestamp>,
) -> Result<Option<PausedTopic>> {
    let (name, settings) = (topic.def.name(), &topic.def.settings);
    let records = broker.topics.records_removed_under(topic, settings).await?;
    // A reader whose restored bookmark lies before a tombstone has had no chance to see it.
    let is_due = |since| broker.now().since(since) >= settings.tombstone_grace;
    let tombstones = settings.compact && !settings.paused && tombstones_since.is_some_and(is_due);
    if records == 0 && !tombstones {
        return Ok(None);
    }
    broker.topics.pause_expiry(name).await?;
    Ok(Some(PausedTopic { topic: name.to_owned(), records, tombstones }))
}
