//! Creating, altering and deleting topics. Each change is durable before it is seen.

mod superseded;

use std::sync::Arc;

use tidelog_config::TopicSettings;
use tidelog_config::units::format_size;
use tidelog_protocol::{ErrorKind, Isolation, Result};
use uuid::Uuid;

use super::{Broker, PendingCommit, Topic};
use tidelog_coordinator::catalog::{Alteration, Catalog, NewTopic, TopicDef};
use tidelog_coordinator::state::Changes;

/// A topic after an alteration.
pub struct Altered {
    pub def: TopicDef,
    /// How many readable records its TTL or size cap removes at once.
    pub records_removed: u64,
    /// In a dry run, how many more the change lets compaction remove.
    pub records_compacted: u64,
    /// In a dry run, how many that count had to leave out, of which compaction may remove any.
    pub records_unexamined: u64,
}

impl Broker {
    /// Returns the topic, and whether this call made it.
    pub fn create_topic(&self, new: NewTopic, if_not_exists: bool) -> Result<(Arc<Topic>, bool)> {
        let id = self.new_uuid();
        let name = new.name.clone();
        match self.decide(|catalog, changes| catalog.create(new, id, &self.settings, changes)) {
            Ok(topic) => {
                let topic = topic.expect("a new topic is not deleted");
                self.drop_producer_ids_below(topic.def.first_producer_id());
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
            let superseded = self.newly_compactable(&topic, &self.in_force(&def))?;
            let (records_compacted, records_unexamined) = (superseded.found, superseded.unexamined);
            return Ok(Altered { def, records_removed, records_compacted, records_unexamined });
        }
        let _stopped = self.stop_expiry(&topic, &self.in_force(&def))?;
        let topic =
            self.decide(|catalog, changes| catalog.alter(name, change, &self.settings, changes));
        let def = topic?.expect("an altered topic is not deleted").def.clone();
        tracing::info!(topic = name, partitions = def.partitions(), set = ?change.set, unset = ?change.unset, "altered");
        Ok(Altered { def, records_removed, records_compacted: 0, records_unexamined: 0 })
    }

    /// Partitions that cannot be read count as none, so that they do not keep the rest unaltered.
    pub fn records_removed_under(&self, topic: &Topic, settings: &TopicSettings) -> Result<u64> {
        let now = self.now();
        let readable = topic.replicas.iter().filter(|replica| replica.watermarks().epoch != 0);
        let removed = readable.map(|replica| {
            replica.snapshot_for(Isolation::Uncommitted)?.read(|view| {
                let start = view.start_under_ttl(now, settings)?;
                view.count(view.start..start.max(view.start_under_cap(settings)))
            })
        });
        removed.sum()
    }

    /// Stores the topics of an earlier release in today's form, and logs the settings that they
    /// lose by it. They are served in that form anyway, so a failure only puts this off to the next
    /// start.
    pub fn migrate_topics(&self) {
        let migrate = |catalog: &Catalog, changes: &mut Changes| Ok(catalog.migrate(changes));
        loop {
            match self.catalog.update(migrate).and_then(PendingCommit::sync) {
                Ok(0) => break,
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(%error, "the topics' migrated settings are not stored yet");
                    break;
                }
            }
        }
    }

    /// Warns of each topic that was given a larger `max.message.bytes` than the broker allows now.
    pub fn warn_of_unreachable_limits(&self) {
        let limit = self.settings.limits.batch_bytes;
        for topic in self.topics() {
            let is_given = topic.def.overridden().any(|key| key == "max.message.bytes");
            if is_given && topic.def.settings.max_batch_bytes > limit {
                tracing::warn!(
                    topic = topic.def.name(),
                    "its max.message.bytes is more than limits.batch_bytes, so batches over {} \
                     are refused; lower the first or raise the second",
                    format_size(limit)
                );
            }
        }
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.decide(|catalog, changes| catalog.begin_delete(name, changes))?;
        tracing::info!(topic = name, "deleted");
        Ok(())
    }
}
