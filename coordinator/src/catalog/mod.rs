//! The catalog: the topics and their settings, the reserved producer ids, and the cluster's id.
//!
//! | Record's key   | Record's value                                         |
//! |----------------|--------------------------------------------------------|
//! | 1, topic UUID  | A `Definition`, or null once the topic is fully gone   |
//! | 2              | The range of producer ids that has been reserved       |
//! | 3              | The cluster id, by which Kafka clients know this data  |
//!
//! Deleting a topic takes two records. The first marks the topic as deleted and frees its name. The
//! broker then removes the topic's files and bookmarks, and writes a tombstone as the second
//! record. Data is therefore deleted only because a record says so, never because a record is
//! missing.

mod migration;
mod names;
mod producer_ids;
mod record_rules;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_config::Settings;
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

pub(crate) use names::{MAX_ID_LEN, check_id, check_id_copies, check_label};
pub use names::{MAX_SUGGESTIONS_TRIED, compile_pattern, not_found};
pub(crate) use producer_ids::PRODUCER_ID_BLOCK;
pub use record_rules::{BadRecord, RecordFault, RecordRules, Rejection};
pub use topic::{Alteration, NewTopic, TopicDef, check_name, topic_not_found};

use crate::state::{Changes, Replay, Unreadable, decode};
use producer_ids::ReservedIds;
use topic::{Definition, KIND_TOPIC, key};

const KIND_PRODUCER_IDS: u8 = 2;
const KIND_CLUSTER_ID: u8 = 3;

#[derive(Default)]
pub struct Catalog {
    topics: BTreeMap<Uuid, Arc<TopicDef>>,
    /// The id of each topic that is not being deleted, by its name.
    names: BTreeMap<String, Uuid>,
    /// The number of partitions in the topics that are not being deleted.
    partitions: usize,
    /// The topics that were upgraded in memory, and whose records still have to be rewritten.
    outdated: BTreeSet<Uuid>,
    producer_ids: Option<ReservedIds>,
    cluster_id: Option<Uuid>,
}

impl Catalog {
    /// Every topic, including those that are being deleted.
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
            let why = format!("topic {:?} exists; alter it, or choose another name", topic.name());
            return Err(ErrorKind::TopicExists.because(why));
        }
        self.check_partition_limit(topic.partitions(), broker)?;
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
        self.check_partition_limit(new.partitions() - old.partitions(), broker)?;
        changes.put(&key(new.id), new.definition());
        Ok(new)
    }

    /// Marks the topic as deleted, which frees its name.
    pub fn begin_delete(&self, name: &str, changes: &mut Changes) -> Result<TopicDef> {
        let topic = self.topic(name)?.marked_deleted();
        changes.put(&key(topic.id), topic.definition());
        Ok(topic)
    }

    /// Forgets a deleted topic. The caller must have removed its files and bookmarks.
    pub fn finish_delete(&self, id: Uuid, changes: &mut Changes) {
        assert!(self.topics[&id].is_deleted(), "only a deleted topic is forgotten");
        changes.delete(&key(id));
    }

    /// Returns the cluster id. If there is none yet, `new` is stored and returned.
    pub fn cluster_id(&self, new: Uuid, changes: &mut Changes) -> Uuid {
        self.cluster_id.unwrap_or_else(|| Catalog::new_cluster_id(new, changes))
    }

    /// Stores `new` as the cluster id, in place of any other.
    pub fn new_cluster_id(new: Uuid, changes: &mut Changes) -> Uuid {
        changes.put(&[KIND_CLUSTER_ID], &new.as_bytes().to_vec());
        new
    }

    fn check_partition_limit(&self, more: u32, broker: &Settings) -> Result<()> {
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
            self.producer_ids = decode(value)?;
            return Ok(());
        }
        if key == [KIND_CLUSTER_ID] {
            let bytes: Vec<u8> = decode(value)?.unwrap_or_default();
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
        let Some(mut definition) = decode::<Definition>(value)? else { return Ok(()) };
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
