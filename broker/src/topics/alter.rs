//! Changing a topic's settings or its number of partitions, and telling what that removes.

use serde::{Deserialize, Serialize};
use tidelog_config::TopicSettings;
use tidelog_coordinator::catalog::{Alteration, Catalog, TopicDef};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Isolation, Result};

use super::Topics;
use super::sent_settings::SentSettings;
use crate::partitions::Topic;
use crate::partitions::{Partitions, Query};

/// A topic after an alteration.
pub struct Altered {
    pub def: TopicDef,
    /// How many readable records its new TTL or size cap removes at once.
    pub records_removed: u64,
    /// In a dry run, how many more records the change lets compaction remove.
    pub records_compacted: u64,
    /// In a dry run, how many records that count had to leave out. Compaction may remove any of them.
    pub records_unexamined: u64,
}

impl Topics {
    pub async fn alter(&self, name: &str, change: &Alteration, dry_run: bool) -> Result<Altered> {
        let topic = self.partitions.topic(name, "")?;
        self.check_replicas(change.replicas)?;
        let decide = |catalog: &Catalog, changes: &mut Changes| {
            catalog.alter(name, change, &self.partitions.settings, changes)
        };
        let def = self.preview(decide).await?;
        let settings = self.partitions.settings_in_force(&def);
        let records_removed = self.records_removed_under(&topic, &settings).await?;
        if dry_run {
            let superseded = self.newly_compactable(&topic, &settings).await?;
            let (records_compacted, records_unexamined) = (superseded.found, superseded.unexamined);
            return Ok(Altered { def, records_removed, records_compacted, records_unexamined });
        }
        // In a cluster, each node stops its own replicas' expiry as it carries the change out.
        let _stopped = match self.partitions.cluster {
            Some(_) => None,
            None => Some(self.stop_expiry(&topic, &settings).await?),
        };
        let def = self.change(decide).await?.expect("an altered topic is not deleted").def.clone();
        tracing::info!(topic = name, partitions = def.partitions(), set = ?change.set, unset = ?change.unset, "altered");
        Ok(Altered { def, records_removed, records_compacted: 0, records_unexamined: 0 })
    }

    /// How many of the topic's records are past the TTL or the size cap of `settings`. A partition
    /// that cannot be read counts as none, so that it does not keep the topic from being altered.
    pub async fn records_removed_under(
        &self,
        topic: &Topic,
        settings: &TopicSettings,
    ) -> Result<u64> {
        let query = CountRemoved { settings: SentSettings(*settings) };
        let queries = topic.readable_partitions().map(|it| (it, query.clone())).collect();
        self.partitions.ask_each(topic, queries).await.into_iter().sum()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CountRemoved {
    settings: SentSettings,
}

impl Query for CountRemoved {
    const NAME: &str = "count-removed";
    type Reply = u64;

    fn needs_established_leader(&self) -> bool {
        false
    }

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<u64> {
        let (now, SentSettings(settings)) = (partitions.now(), &self.settings);
        topic.replica(partition)?.snapshot_for(Isolation::Uncommitted)?.read(|view| {
            let start = view.start_under_ttl(now, settings)?;
            view.count(view.start..start.max(view.start_under_cap(settings)))
        })
    }
}
