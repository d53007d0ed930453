//! Which topics there are, their settings, and which producer ids have been used.
//!
//! | Record's key   | Record's value                                    |
//! |----------------|---------------------------------------------------|
//! | 1, topic UUID  | A [`Definition`], or null once all of it has gone |
//! | 2              | The producer ids that have been set aside         |
//! | 3              | The UUID by which Kafka clients know this folder  |
//!
//! Deleting takes two records. The first frees the name and is the decision; the second follows
//! when the files and bookmarks have been removed. So only a record ever causes data to be deleted.

mod migration;
mod names;
mod producer_ids;
mod record_rules;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use tidelog_config::Settings;
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

pub use names::*;
pub use record_rules::{BadRecord, RecordFault, RecordRules, Rejection};
pub use topic::{Alteration, NewTopic, TopicDef, check_name, topic_not_found};

use crate::state::{Changes, Replay, Unreadable};
use producer_ids::Reserved;
use topic::Definition;

const KIND_TOPIC: u8 = 1;
const KIND_PRODUCER_IDS: u8 = 2;
const KIND_CLUSTER_ID: u8 = 3;

#[derive(Default)]
pub struct Catalog {
    topics: BTreeMap<Uuid, Arc<TopicDef>>,
    /// Of the topics that are not being deleted.
    names: BTreeMap<String, Uuid>,
    partitions: usize,
    /// The topics whose records were written under an earlier version.
    outdated: BTreeSet<Uuid>,
    producer_ids: Option<Reserved>,
    cluster_id: Option<Uuid>,
}

impl Catalog {
    /// All topics, with those that are being deleted.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<TopicDef>> {
        self.topics.values()
    }

    pub fn get(&self, id: Uuid) -> Option<&Arc<TopicDef>> {
        self.topics.get(&id)
    }

    pub fn topic(&self, name: &str) -> Result<&Arc<TopicDef>> {
        let id = self.names.get(name);
        id.map(|id| &self.topics[id]).ok_or_else(|| topic_not_found(name, self.names.keys()))
    }

    pub fn create(
        &self,
        new: NewTopic,
        id: Uuid,
        broker: &Settings,
        changes: &mut Changes,
    ) -> Result<TopicDef> {
        let topic = TopicDef::new(new, id, self.producer_ids().end, broker)?;
        if self.names.contains_key(topic.name()) {
            return Err(ErrorKind::TopicExists.because(format!(
                "topic {:?} exists; alter it, or choose another name",
                topic.name()
            )));
        }
        self.check_room(topic.partitions(), broker)?;
        changes.put(&key(id), topic.definition());
        Ok(topic)
    }

    pub fn alter(
        &self,
        name: &str,
        alteration: &Alteration,
        broker: &Settings,
        changes: &mut Changes,
    ) -> Result<TopicDef> {
        let old = self.topic(name)?;
        let new = old.altered(alteration, broker)?;
        self.check_room(new.partitions() - old.partitions(), broker)?;
        changes.put(&key(new.id), new.definition());
        Ok(new)
    }

    pub fn begin_delete(&self, name: &str, changes: &mut Changes) -> Result<TopicDef> {
        let topic = self.topic(name)?.doomed();
        changes.put(&key(topic.id), topic.definition());
        Ok(topic)
    }

    pub fn finish_delete(&self, id: Uuid, changes: &mut Changes) {
        assert!(self.topics[&id].is_deleted(), "only a deleted topic is forgotten");
        changes.delete(&key(id));
    }

    /// The cluster's id, which becomes `new` if it has none yet.
    pub fn cluster_id(&self, new: Uuid, changes: &mut Changes) -> Uuid {
        self.cluster_id.unwrap_or_else(|| Catalog::new_cluster_id(new, changes))
    }

    pub fn new_cluster_id(new: Uuid, changes: &mut Changes) -> Uuid {
        changes.put(&[KIND_CLUSTER_ID], &new.as_bytes().to_vec());
        new
    }

    fn check_room(&self, more: u32, broker: &Settings) -> Result<()> {
        let (used, limit) = (self.partitions, broker.limits.partitions);
        if more > 0 && used + more as usize > limit {
            return Err(ErrorKind::LimitReached.because(format!(
                "cannot add {more} partitions: the broker has {used}, and limits.partitions is {limit}"
            )));
        }
        Ok(())
    }
}

impl Replay for Catalog {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        if key == [KIND_PRODUCER_IDS] {
            self.producer_ids =
                value.map(Reserved::decode).transpose().map_err(Unreadable::because)?;
            return Ok(());
        }
        if key == [KIND_CLUSTER_ID] {
            let bytes =
                Vec::<u8>::decode(value.unwrap_or_default()).map_err(Unreadable::because)?;
            self.cluster_id = Some(Uuid::from_slice(&bytes).map_err(Unreadable::because)?);
            return Ok(());
        }
        let [KIND_TOPIC, id @ ..] = key else { return Err(Unreadable::because("an unknown key")) };
        let id = Uuid::from_slice(id).map_err(Unreadable::because)?;
        if let Some(old) = self.topics.remove(&id).filter(|old| !old.is_deleted()) {
            self.partitions -= old.partitions() as usize;
            self.names.remove(old.name());
        }
        self.outdated.remove(&id);
        let Some(value) = value else { return Ok(()) };
        let mut definition = Definition::decode(value).map_err(Unreadable::because)?;
        if migration::upgrade(&mut definition) {
            self.outdated.insert(id);
        }
        let topic = TopicDef::resolve(id, definition).map_err(Unreadable::because)?;
        if !topic.is_deleted() {
            self.partitions += topic.partitions() as usize;
            self.names.insert(topic.name().to_owned(), id);
        }
        self.topics.insert(id, Arc::new(topic));
        Ok(())
    }
}

fn key(id: Uuid) -> Vec<u8> {
    [&[KIND_TOPIC][..], id.as_bytes()].concat()
}
