//! Finding topics, and the changes that an operator makes to them.
//!
//! A listener gets a [`Topic`] only if the caller may see it, so having one is the right to describe it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tidelog_coordinator::catalog::{Alteration, NewTopic, TopicDef};
use tidelog_protocol::{Resource, Result, Right};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::Access;
use crate::partitions::{PartitionStats, ReadFrom, Topic, Totals, Trimmed};
use crate::topics::Altered;

impl Access {
    pub(super) fn require_on(&self, right: Right, topic: &Topic) -> Result<()> {
        self.require(right, Resource::Topic, topic.def.name())
    }

    /// Requires `right` on the topic of each log, unless that has been deleted.
    pub(super) fn require_on_logs<'a>(
        &self,
        right: Right,
        logs: impl IntoIterator<Item = &'a LogId>,
    ) -> Result<()> {
        let ids: BTreeSet<_> = logs.into_iter().map(|log| log.topic).collect();
        let mut topics = ids.into_iter().filter_map(|id| self.broker().partitions.topic_by_id(id));
        topics.try_for_each(|topic| self.require_on(right, &topic))
    }

    pub(super) fn sees_topic(&self, topic: &Topic) -> bool {
        self.sees(Resource::Topic, topic.def.name())
    }

    /// The topic with this name, which must also have this id unless `id` is empty. Like the other
    /// ways of finding topics, this does not block.
    pub fn topic(&self, name: &str, id: &str) -> Result<Arc<Topic>> {
        self.require(Right::Describe, Resource::Topic, name)?;
        self.screen(self.broker().partitions.topic(name, id))
    }

    pub fn topic_named(&self, name: &str) -> Option<Arc<Topic>> {
        self.broker().partitions.topic_named(name).filter(|topic| self.sees_topic(topic))
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<Arc<Topic>> {
        self.broker().partitions.topic_by_id(id).filter(|topic| self.sees_topic(topic))
    }

    pub fn topics(&self) -> Vec<Arc<Topic>> {
        let mut topics = self.broker().partitions.topics();
        topics.retain(|topic| self.sees_topic(topic));
        topics
    }

    /// Returns `topic` if the caller may see its settings.
    pub fn with_visible_settings<'a>(&self, topic: &'a TopicDef) -> Option<&'a TopicDef> {
        self.may(Right::DescribeConfigs, Resource::Topic, topic.name()).then_some(topic)
    }

    pub fn max_batch_bytes(&self, topic: &TopicDef) -> u64 {
        self.broker().partitions.max_batch_bytes(topic)
    }

    /// What each partition holds on its leader, with the id of each transaction that holds committed readers back.
    pub async fn describe_partitions(&self, topic: &Topic) -> Vec<Result<PartitionStats>> {
        let mut all = self.broker().partitions.stats(topic).await;
        if all.iter().flatten().any(|stats| stats.oldest_open_producer.is_some()) {
            let active = self.active_transactions().await;
            for stats in all.iter_mut().flatten() {
                let producer = stats.oldest_open_producer;
                let open = active.iter().find(|(_, it)| Some(it.latest_producer_id()) == producer);
                stats.held_by = open.map(|(id, _)| id.clone());
            }
        }
        all
    }

    /// Returns the topic, and whether this call made it. With `if_not_exists`, whoever may see the
    /// topic gets it without the right to create it.
    pub async fn create_topic(
        &self,
        new: NewTopic,
        if_not_exists: bool,
    ) -> Result<(Arc<Topic>, bool)> {
        if let Some(topic) = self.topic_named(&new.name).filter(|_| if_not_exists) {
            return Ok((topic, false));
        }
        self.require(Right::Create, Resource::Topic, &new.name)?;
        let mut details =
            json!({ "topic": new.name, "partitions": new.partitions, "settings": new.settings });
        new.replicas.iter().for_each(|count| details["replicas"] = json!(count));
        self.audited("topic.create", details, self.broker().topics.create(new, if_not_exists).await)
    }

    /// Fails unless there are enough nodes for this many copies of a partition.
    pub fn check_replicas(&self, replicas: u32) -> Result<()> {
        self.broker().topics.check_replicas(Some(replicas))
    }
    /// What [`Access::create_topic`] would make, without making it.
    pub async fn preview_topic(&self, new: NewTopic) -> Result<TopicDef> {
        self.require(Right::Create, Resource::Topic, &new.name)?;
        let (topics, settings) = (&self.broker().topics, self.settings());
        let def = topics.preview(|it, changes| it.create(new, Uuid::nil(), settings, changes));
        self.screen(def.await)
    }

    pub async fn alter_topic(
        &self,
        name: &str,
        change: &Alteration,
        dry_run: bool,
    ) -> Result<Altered> {
        let Alteration { partitions, replicas, set, unset } = change;
        let is_resized = partitions.is_some() || replicas.is_some();
        if is_resized {
            self.require(Right::Alter, Resource::Topic, name)?;
        }
        if !is_resized || !set.is_empty() || !unset.is_empty() {
            self.require(Right::AlterConfigs, Resource::Topic, name)?;
        }
        let mut details =
            json!({ "topic": name, "partitions": partitions, "set": set, "unset": unset });
        replicas.iter().for_each(|count| details["replicas"] = json!(count));
        let altered = self.broker().topics.alter(name, change, dry_run).await;
        self.audited_unless(dry_run, "topic.alter", details, altered)
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.require(Right::Delete, Resource::Topic, name)?;
        let deleted = self.broker().topics.delete(name).await;
        self.audited("topic.delete", json!({ "topic": name }), deleted)
    }

    pub async fn trim(
        &self,
        topic: &Topic,
        partitions: &[u32],
        before: ReadFrom,
        dry_run: bool,
    ) -> Result<Vec<Trimmed>> {
        self.require_on(Right::Delete, topic)?;
        let (name, position) = (topic.def.name(), before.position.to_string());
        let details = json!({ "topic": name, "partitions": partitions, "before": position });
        let trimmed = self.broker().partitions.trim(topic, partitions, before, dry_run).await;
        self.audited_unless(dry_run, "topic.trim", details, trimmed)
    }

    pub async fn compact(&self, topic: &Topic) -> Result<[Totals; 2]> {
        self.require_on(Right::Alter, topic)?;
        let totals = self.broker().partitions.compact(topic).await;
        self.audited("topic.compact", json!({ "topic": topic.def.name() }), totals)
    }
}
