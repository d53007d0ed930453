//! Changing a topic's settings or its number of partitions, and telling what that removes.

use tidelog_config::TopicSettings;
use tidelog_coordinator::catalog::{Alteration, Catalog, TopicDef};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Isolation, Result};

use super::Topics;
use crate::partitions::Topic;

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
        let decide = |catalog: &Catalog, changes: &mut Changes| {
            catalog.alter(name, change, &self.partitions.settings, changes)
        };
        let def = self.preview(decide).await?;
        let settings = self.partitions.settings_in_force(&def);
        let records_removed = self.records_removed_under(&topic, &settings)?;
        if dry_run {
            let superseded = self.newly_compactable(&topic, &settings)?;
            let (records_compacted, records_unexamined) = (superseded.found, superseded.unexamined);
            return Ok(Altered { def, records_removed, records_compacted, records_unexamined });
        }
        let _stopped = self.stop_expiry(&topic, &settings).await?;
        let def = self.change(decide).await?.expect("an altered topic is not deleted").def.clone();
        tracing::info!(topic = name, partitions = def.partitions(), set = ?change.set, unset = ?change.unset, "altered");
        Ok(Altered { def, records_removed, records_compacted: 0, records_unexamined: 0 })
    }

    /// How many of the topic's records are past the TTL or the size cap of `settings`. A partition
    /// that cannot be read counts as none, so that it does not keep the topic from being altered.
    pub fn records_removed_under(&self, topic: &Topic, settings: &TopicSettings) -> Result<u64> {
        let now = self.partitions.now();
        let readable = topic.replicas.iter().filter(|replica| replica.watermarks().epoch != 0);
        let removed = readable.map(|replica| {
            replica.snapshot_for(Isolation::Uncommitted)?.read(|view| {
                let start = view.start_under_ttl(now, settings)?;
                view.count(view.start..start.max(view.start_under_cap(settings)))
            })
        });
        removed.sum()
    }
}
