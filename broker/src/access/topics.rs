//! Seeing and managing topics.

use std::sync::Arc;

use serde_json::json;
use tidelog_protocol::{Resource, Result, Right};
use uuid::Uuid;

use super::Access;
use crate::broker::{Altered, Holdings, Start, Topic, Totals, Trimmed};
use tidelog_coordinator::catalog::{Alteration, NewTopic, TopicDef};

impl Access {
    pub(super) fn require_on(&self, right: Right, topic: &Topic) -> Result<()> {
        self.require(right, Resource::Topic, topic.def.name())
    }

    pub(super) fn sees_topic(&self, topic: &Topic) -> bool {
        self.sees(Resource::Topic, topic.def.name())
    }

    /// The topic with this name, and with this id unless that is empty. None of these four blocks.
    pub fn topic(&self, name: &str, id: &str) -> Result<Arc<Topic>> {
        self.require(Right::Describe, Resource::Topic, name)?;
        self.screen(self.broker().topic(name, id))
    }

    pub fn topic_named(&self, name: &str) -> Option<Arc<Topic>> {
        self.broker().topic_named(name).filter(|topic| self.sees_topic(topic))
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<Arc<Topic>> {
        self.broker().topic_by_id(id).filter(|topic| self.sees_topic(topic))
    }

    pub fn topics(&self) -> Vec<Arc<Topic>> {
        let mut topics = self.broker().topics();
        topics.retain(|topic| self.sees_topic(topic));
        topics
    }

    pub fn max_batch_bytes(&self, topic: &TopicDef) -> u64 {
        self.broker().max_batch_bytes(topic)
    }

    pub fn holdings(&self, topic: &Topic) -> Vec<Result<Holdings>> {
        let mut all = self.broker().holdings(topic);
        for holdings in all.iter_mut().flatten() {
            holdings.held_by.take_if(|id| !self.sees(Resource::Transaction, id));
        }
        all
    }

    /// Whoever may see a topic may also ask for it to be there.
    pub fn create_topic(&self, new: NewTopic, if_not_exists: bool) -> Result<(Arc<Topic>, bool)> {
        if let Some(topic) = self.topic_named(&new.name).filter(|_| if_not_exists) {
            return Ok((topic, false));
        }
        self.require(Right::Create, Resource::Topic, &new.name)?;
        let details =
            json!({ "topic": new.name, "partitions": new.partitions, "settings": new.settings });
        self.change("topic.create", details, |it| it.create_topic(new, if_not_exists))
    }

    pub fn preview_topic(&self, new: NewTopic) -> Result<TopicDef> {
        self.require(Right::Create, Resource::Topic, &new.name)?;
        self.screen(self.broker().preview_topic(new))
    }

    pub fn alter_topic(&self, name: &str, change: &Alteration, dry_run: bool) -> Result<Altered> {
        let Alteration { partitions, set, unset } = change;
        if partitions.is_some() {
            self.require(Right::Alter, Resource::Topic, name)?;
        }
        if partitions.is_none() || !set.is_empty() || !unset.is_empty() {
            self.require(Right::AlterConfigs, Resource::Topic, name)?;
        }
        let details =
            json!({ "topic": name, "partitions": partitions, "set": set, "unset": unset });
        self.change_unless(dry_run, "topic.alter", details, |it| {
            it.alter_topic(name, change, dry_run)
        })
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.require(Right::Delete, Resource::Topic, name)?;
        self.change("topic.delete", json!({ "topic": name }), |it| it.delete_topic(name))
    }

    pub fn trim(
        &self,
        topic: &Topic,
        partitions: &[u32],
        before: Start,
        dry_run: bool,
    ) -> Result<Vec<Trimmed>> {
        self.require_on(Right::Delete, topic)?;
        let position = before.position.to_string();
        let details =
            json!({ "topic": topic.def.name(), "partitions": partitions, "before": position });
        self.change_unless(dry_run, "topic.trim", details, |it| {
            it.trim(topic, partitions, before, dry_run)
        })
    }

    pub fn compact(&self, topic: &Topic) -> Result<[Totals; 2]> {
        self.require_on(Right::Alter, topic)?;
        self.change("topic.compact", json!({ "topic": topic.def.name() }), |it| it.compact(topic))
    }
}
