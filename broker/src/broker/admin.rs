//! Creating, altering and deleting topics. Each change is durable before it is seen.

use std::sync::Arc;

use tidelog_config::TopicSettings;
use tidelog_protocol::{ErrorKind, Isolation, Result};
use uuid::Uuid;

use super::{Broker, Topic};
use crate::catalog::{Alteration, NewTopic, TopicDef};
use crate::partition::Changes;

/// A topic after an alteration.
pub struct Altered {
    pub def: TopicDef,
    /// How many readable records its TTL or size cap removes at once.
    pub records_removed: u64,
}

impl Broker {
    /// Returns the topic, and whether this call made it.
    pub fn create_topic(&self, new: NewTopic, if_not_exists: bool) -> Result<(Arc<Topic>, bool)> {
        let id = self.new_uuid();
        let name = new.name.clone();
        match self.decide(|catalog, changes| catalog.create(new, id, &self.settings, changes)) {
            Ok(topic) => {
                let topic = topic.expect("a new topic is not deleted");
                tracing::info!(topic = name, %id, partitions = topic.def.partitions(), "created");
                Ok((topic, true))
            }
            Err(error) if if_not_exists && error.kind() == ErrorKind::TopicExists => {
                Ok((self.topic(&name, "")?, false))
            }
            Err(error) => Err(error),
        }
    }

    /// What [`Broker::create_topic`] would make, without making it.
    pub fn preview_topic(&self, new: NewTopic) -> Result<TopicDef> {
        let scratch = &mut Changes::default();
        self.catalog
            .read(|catalog| catalog.create(new, Uuid::nil(), &self.settings, scratch))?
            .sync()
    }

    pub fn alter_topic(&self, name: &str, change: &Alteration, dry_run: bool) -> Result<Altered> {
        let topic = self.topic(name, "")?;
        let scratch = &mut Changes::default();
        let def = self.catalog.read(|catalog| catalog.alter(name, change, &self.settings, scratch));
        let def = def?.sync()?;
        let records_removed = self.records_removed_under(&topic, &self.in_force(&def))?;
        if dry_run {
            return Ok(Altered { def, records_removed });
        }
        let _stopped = self.stop_expiry(&topic, &self.in_force(&def))?;
        let topic =
            self.decide(|catalog, changes| catalog.alter(name, change, &self.settings, changes));
        let def = topic?.expect("an altered topic is not deleted").def.clone();
        tracing::info!(topic = name, partitions = def.partitions(), set = ?change.set, unset = ?change.unset, "altered");
        Ok(Altered { def, records_removed })
    }

    /// Partitions that cannot be read count as none, so that they do not keep the rest unaltered.
    pub fn records_removed_under(&self, topic: &Topic, settings: &TopicSettings) -> Result<u64> {
        let now = self.now();
        let readable = topic.slots.iter().filter(|slot| slot.watermarks().epoch != 0);
        let removed = readable.map(|slot| {
            slot.snapshot_for(Isolation::Uncommitted, now)?.read(|view| {
                let start = view.start_under_ttl(now, settings)?;
                view.count(view.start..start.max(view.start_under_cap(settings)))
            })
        });
        removed.sum()
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.decide(|catalog, changes| catalog.begin_delete(name, changes))?;
        tracing::info!(topic = name, "deleted");
        Ok(())
    }
}
