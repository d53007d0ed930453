//! The `Topics` service: the catalog, and keeping the partitions in step with it.
//!
//! A change to a topic has two steps. The decision is first committed to the catalog, and then carried
//! out. Carrying it out can be repeated, so the next start or a background task finishes a change that
//! a crash or an error has cut short.

mod adopt;
mod agreed;
mod alter;
mod expiry;
mod producer_ids;
mod sent_settings;
mod superseded;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidelog_config::units::format_size;
use tidelog_coordinator::catalog::{Catalog, NewTopic, TopicDef};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_replication::RecordSet;

use tokio::sync::Mutex;
use uuid::Uuid;

pub use agreed::spec_of;
pub use alter::{Altered, CountRemoved};
pub use producer_ids::ProducerIds;
pub use superseded::CountSuperseded;

use crate::background::BackgroundTask;
use crate::groups::Groups;
use crate::partitions::{Partitions, Topic};
use crate::shared_log::SharedLog;

pub struct Topics {
    partitions: Arc<Partitions>,
    groups: Arc<Groups>,
    pub(crate) catalog: Arc<SharedLog<Catalog>>,
    pub producer_ids: Arc<ProducerIds>,
    /// Whether the catalog may hold a decision that has not been carried out. Each change holds this
    /// lock from its decision to its end, so changes are carried out in the catalog's order.
    is_behind: Mutex<bool>,
    /// Held while a topic's expiry stands still for a change of its settings.
    altering: Mutex<()>,
    /// In a cluster, the definitions that have been carried out.
    served: parking_lot::Mutex<BTreeMap<Uuid, Arc<TopicDef>>>,
}

impl Topics {
    /// Replays the catalog, and puts its topics in service.
    pub async fn open(partitions: &Arc<Partitions>, groups: &Arc<Groups>) -> Result<Arc<Topics>> {
        let catalog = Arc::new(SharedLog::open(partitions, RecordSet::Catalog));
        let topics = Topics {
            partitions: partitions.clone(),
            groups: groups.clone(),
            producer_ids: ProducerIds::load(&catalog, partitions.env()).await?,
            catalog,
            is_behind: Mutex::new(true),
            altering: Mutex::default(),
            served: parking_lot::Mutex::default(),
        };
        topics.catch_up(&mut *topics.is_behind.lock().await).await?;
        Ok(Arc::new(topics))
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let catch_up = |this: Arc<Self>| async move {
            match &this.partitions.cluster {
                Some(cluster) => this.clear_deleted(cluster).await,
                None => this.catch_up(&mut *this.is_behind.lock().await).await,
            }
        };
        vec![BackgroundTask::new("changing topics", Duration::from_secs(1), self, catch_up)]
    }

    pub fn outage(&self) -> Option<Error> {
        self.catalog.outage()
    }

    /// Returns the topic, and whether this call made it.
    pub async fn create(&self, new: NewTopic, if_not_exists: bool) -> Result<(Arc<Topic>, bool)> {
        self.check_replicas(new.replicas)?;
        let (id, name, settings) =
            (self.partitions.new_uuid(), new.name.clone(), &self.partitions.settings);
        match self.change(|catalog, changes| catalog.create(new, id, settings, changes)).await {
            Ok(topic) => {
                let topic = topic.expect("a new topic is not deleted");
                self.producer_ids.skip_to(topic.def.first_producer_id());
                tracing::info!(topic = name, %id, partitions = topic.def.partitions(), "created");
                Ok((topic, true))
            }
            Err(error) if if_not_exists && error.kind() == ErrorKind::TopicExists => {
                Ok((self.partitions.topic(&name, "")?, false))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.change(|catalog, changes| catalog.begin_delete(name, changes)).await?;
        tracing::info!(topic = name, "deleted");
        Ok(())
    }

    /// The definition that `decide` would store, without storing it.
    pub async fn preview(
        &self,
        decide: impl FnOnce(&Catalog, &mut Changes) -> Result<TopicDef>,
    ) -> Result<TopicDef> {
        self.catalog.read(|catalog| decide(catalog, &mut Changes::default())).committed().await
    }

    /// Runs `work` while no change to any topic is under way.
    pub async fn between_changes<T>(&self, work: impl FnOnce() -> T) -> T {
        let _no_changes = self.is_behind.lock().await;
        work()
    }

    /// Commits a decision about one topic and carries it out. Returns the topic, unless it is deleted.
    async fn change(
        &self,
        decide: impl FnOnce(&Catalog, &mut Changes) -> Result<TopicDef> + Clone,
    ) -> Result<Option<Arc<Topic>>> {
        let SharedLog::Local(catalog) = &*self.catalog else {
            return self.change_in_cluster(decide).await;
        };
        let is_behind = &mut *self.is_behind.lock().await;
        self.catch_up(is_behind).await?;
        let decision = catalog.update(decide);
        let is_stored = decision.peek().is_ok();
        // A decision whose commit fails may still be in the log once that has been recovered.
        let def = decision.committed().await.inspect_err(|_| *is_behind |= is_stored)?;
        Ok(self.carry_out(&def, is_behind).await)
    }

    /// Every topic's definition, including those that are being deleted.
    pub async fn definitions(&self) -> Result<Vec<Arc<TopicDef>>> {
        self.catalog.read(|catalog| Ok(catalog.topics().cloned().collect())).committed().await
    }
    /// Carries out all the catalog's decisions again, if any may have been missed.
    async fn catch_up(&self, is_behind: &mut bool) -> Result<()> {
        if !*is_behind {
            return Ok(());
        }
        let mut all = self.definitions().await?;
        *is_behind = false;
        // A deleted topic has to give up its name before a new one takes it.
        all.sort_by_key(|def| !def.is_deleted());
        for def in &all {
            self.carry_out(def, is_behind).await;
        }
        Ok(())
    }

    async fn carry_out(&self, def: &TopicDef, is_behind: &mut bool) -> Option<Arc<Topic>> {
        if !def.is_deleted() {
            return Some(self.partitions.serve(def));
        }
        if let Err(error) = self.finish_deletion(def).await {
            tracing::warn!(topic = def.name(), %error, "a deleted topic is not cleared away yet");
            *is_behind = true;
        }
        None
    }

    /// The catalog forgets the topic last, so that a start can tell what is still to be removed.
    async fn finish_deletion(&self, def: &TopicDef) -> Result<()> {
        self.partitions.destroy(def)?;
        self.groups.delete_bookmarks_of_topic(def.id).await?;
        let forgotten = self.catalog.local().update(|catalog, changes| {
            catalog.finish_delete(def.id, changes);
            Ok(())
        });
        forgotten.committed().await
    }

    pub async fn cluster_id(&self) -> Result<Uuid> {
        let new = self.partitions.new_uuid();
        self.catalog.local().update(|it, changes| Ok(it.cluster_id(new, changes))).committed().await
    }

    pub async fn renew_cluster_id(&self) -> Result<Uuid> {
        let new = self.partitions.new_uuid();
        let renewed =
            self.catalog.local().update(|_, changes| Ok(Catalog::new_cluster_id(new, changes)));
        renewed.committed().await
    }

    /// Stores the topics of an earlier release in today's form, and logs the settings that they lose.
    /// They are served in that form anyway, so after a failure the next start simply tries again.
    pub async fn migrate(&self) {
        loop {
            let migrated =
                self.catalog.local().update(|catalog, changes| Ok(catalog.migrate(changes)));
            match migrated.committed().await {
                Ok(0) => return,
                Ok(_) => {}
                Err(error) => {
                    return tracing::warn!(%error, "the topics' migrated settings are not stored yet");
                }
            }
        }
    }

    /// Warns of each topic that was given a larger `max.message.bytes` than the broker allows now.
    pub fn warn_of_unreachable_limits(&self) {
        let limit = self.partitions.settings.limits.batch_bytes;
        for topic in self.partitions.topics() {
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
}
