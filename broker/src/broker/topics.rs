//! The topics in service, and keeping them in step with the catalog.
//!
//! A decision is carried out only once it is durable. Carrying one out can be repeated, so one that
//! a crash or an error cut short is finished by the next start or the next round of upkeep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tidelog_config::TopicSettings;
use tidelog_protocol::{ErrorKind, Isolation, Offset, Resource, Result, Right};
use uuid::Uuid;

use super::Broker;
use crate::meters::Traffic;
use tidelog_coordinator::catalog::{Catalog, TopicDef, topic_not_found};
use tidelog_coordinator::group::TopicList;
use tidelog_coordinator::state::Changes;
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;

/// A topic at one moment. Altering it makes another, with the same partitions and perhaps more.
pub struct Topic {
    pub def: TopicDef,
    pub(super) replicas: Vec<Arc<Replica>>,
    /// Since the broker started.
    pub traffic: Arc<Traffic>,
    turn: AtomicU32,
}

#[derive(Default)]
pub(super) struct Topics {
    by_name: BTreeMap<String, Arc<Topic>>,
    by_id: BTreeMap<Uuid, Arc<Topic>>,
    /// Counts the changes.
    version: u64,
}

#[derive(Default)]
pub(super) struct Reconciler {
    /// Whether the catalog may hold a decision that has not been carried out.
    is_behind: bool,
}

impl Topic {
    pub(super) fn replica(&self, partition: u32) -> Result<&Arc<Replica>> {
        self.replicas.get(partition as usize).ok_or_else(|| {
            let has = match self.replicas.len() {
                1 => "its only partition is 0".to_owned(),
                count => format!("its partitions are 0 to {}", count - 1),
            };
            let name = self.def.name();
            ErrorKind::PartitionNotFound
                .because(format!("topic {name:?} has no partition {partition}; {has}"))
        })
    }

    pub fn log(&self, partition: u32) -> LogId {
        LogId { topic: self.def.id, partition }
    }

    /// The size of its segments. This blocks.
    pub fn stored_bytes(&self) -> u64 {
        self.replicas.iter().map(|replica| replica.stored_bytes()).sum()
    }

    pub fn check_partition(&self, partition: u32) -> Result<()> {
        self.replica(partition).map(drop)
    }

    pub fn is_serving(&self, partition: u32) -> bool {
        self.replicas.get(partition as usize).is_some_and(|replica| replica.watermarks().serving)
    }

    /// The partition's epoch, or why it cannot be read.
    pub fn epoch(&self, partition: u32) -> Result<u64> {
        let replica = self.replica(partition)?;
        match replica.watermarks().epoch {
            0 => replica.with(|partition| Ok(partition.log()?.epoch())),
            epoch => Ok(epoch),
        }
    }

    /// Where the partition was last known to start.
    pub fn start(&self, partition: u32) -> Result<Offset> {
        Ok(self.replica(partition)?.watermarks().start)
    }

    pub fn knows_producer(&self, partition: u32, id: i64) -> Result<bool> {
        self.replica(partition)?
            .with(|partition| Ok(partition.log()?.producers().get(id).is_some()))
    }

    /// The offset after the last one that was written in `epoch` or before.
    pub fn end_of_epoch(&self, partition: u32, epoch: u64) -> Result<Offset> {
        let replica = self.replica(partition)?;
        replica.truncate_to_epoch(replica.watermarks().written, epoch)
    }

    /// The logs that a write to `own` adds to its transaction, with those that are `likely` to follow.
    pub fn logs_to_admit(&self, own: impl IntoIterator<Item = u32>, likely: &[u32]) -> Vec<LogId> {
        // One that is out of service would keep the transaction from ending.
        let likely = likely.iter().copied().filter(|it| self.is_serving(*it));
        own.into_iter().chain(likely).map(|it| self.log(it)).collect()
    }

    /// A partition for records that may go anywhere.
    pub fn next_in_turn(&self) -> u32 {
        self.turn.fetch_add(1, Ordering::Relaxed) % self.def.partitions()
    }

    /// These partitions, or all if there are none, in order and each once.
    pub(super) fn select(&self, partitions: &[u32]) -> Result<Vec<Arc<Replica>>> {
        if partitions.is_empty() {
            return Ok(self.replicas.clone());
        }
        let unique: BTreeSet<_> = partitions.iter().collect();
        unique.into_iter().map(|partition| self.replica(*partition).cloned()).collect()
    }

    /// Whether a reader who has reached `offset` in `epoch` has nothing to read for now.
    pub fn ends_at(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> bool {
        let marks = self.replica(partition).map(|replica| replica.watermarks());
        marks.is_ok_and(|it| it.epoch == epoch && it.end(isolation) <= offset)
    }

    /// Ends when a reader who has reached `offset` in `epoch` should read again.
    pub fn readable_past(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> Result<impl Future<Output = ()> + use<>> {
        Ok(super::commit::readable_past(self.replica(partition)?, offset, epoch, isolation))
    }
}

impl Broker {
    /// The topic with this name, and with this id unless that is empty. This does not block.
    pub fn topic(&self, name: &str, id: &str) -> Result<Arc<Topic>> {
        let topics = self.topics.read();
        let Some(topic) = topics.by_name.get(name) else {
            return Err(topic_not_found(name, topics.by_name.keys()));
        };
        if !id.is_empty() && Uuid::try_parse(id) != Ok(topic.def.id) {
            return Err(ErrorKind::TopicNotFound.because(format!(
                "topic {name:?} has another id than the request's: it was deleted and made again"
            )));
        }
        Ok(topic.clone())
    }

    /// Every topic, by name. This does not block.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.topics.read().by_name.values().cloned().collect()
    }

    /// The compacted topics, and a number that rises with each change to any topic.
    pub(super) fn compacted_topics(&self) -> (Vec<Arc<Topic>>, u64) {
        let topics = self.topics.read();
        let compacted = topics.by_name.values().filter(|it| it.def.settings.compact);
        (compacted.cloned().collect(), topics.version)
    }

    pub(super) fn refresh_topic_list(&self, list: &mut TopicList) {
        let (accounts, accounts_version) = self.accounts.published();
        let topics = self.topics.read();
        let version = topics.version + accounts_version;
        if list.version != version {
            let all = topics.by_id.values().map(|topic| &topic.def);
            let all = all.map(|def| (def.name().to_owned(), def.id, def.partitions()));
            *list = TopicList::new(version, all).guarded_by(move |user, topic| {
                let allows = |user| accounts.allows(user, Right::Read, Resource::Topic, topic);
                accounts.is_open() || accounts.user(user).is_some_and(allows)
            });
        }
    }

    pub fn topic_named(&self, name: &str) -> Option<Arc<Topic>> {
        self.topics.read().by_name.get(name).cloned()
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<Arc<Topic>> {
        self.topics.read().by_id.get(&id).cloned()
    }

    /// The settings that a topic's partitions run under.
    pub(super) fn in_force(&self, topic: &TopicDef) -> TopicSettings {
        let mut settings = topic.settings;
        settings.paused |= self.settings.retention.paused;
        settings
    }

    /// Makes a decision about one topic durable, and carries it out.
    pub(super) fn decide(
        &self,
        decide: impl FnOnce(&Catalog, &mut Changes) -> Result<TopicDef>,
    ) -> Result<Option<Arc<Topic>>> {
        let mut reconciler = self.reconciler.lock();
        if reconciler.is_behind {
            self.reconcile(&mut reconciler)?;
        }
        let decided = self.catalog.update(decide)?.sync();
        reconciler.is_behind |= decided.is_err();
        Ok(self.carry_out(&decided?, &mut reconciler))
    }

    /// Carries out what is left over from earlier.
    pub(super) fn catch_up(&self) -> Result<()> {
        let mut reconciler = self.reconciler.lock();
        if reconciler.is_behind { self.reconcile(&mut reconciler) } else { Ok(()) }
    }

    pub(super) fn open_topics(&self) -> Result<()> {
        self.reconcile(&mut self.reconciler.lock())
    }

    fn reconcile(&self, reconciler: &mut Reconciler) -> Result<()> {
        let all = self.catalog.read(|catalog| Ok(catalog.topics().cloned().collect::<Vec<_>>()))?;
        let mut all = all.sync()?;
        reconciler.is_behind = false;
        // A deleted topic gives up its name before a new one takes it.
        all.sort_by_key(|topic| !topic.is_deleted());
        all.iter().for_each(|topic| drop(self.carry_out(topic, reconciler)));
        Ok(())
    }

    /// Returns the topic unless it is deleted.
    fn carry_out(&self, def: &TopicDef, reconciler: &mut Reconciler) -> Option<Arc<Topic>> {
        if !def.is_deleted() {
            return Some(self.serve_topic(def));
        }
        if let Err(error) = self.destroy_topic(def) {
            tracing::warn!(topic = def.name(), %error, "a deleted topic is not cleared away yet");
            reconciler.is_behind = true;
        }
        None
    }

    fn serve_topic(&self, def: &TopicDef) -> Arc<Topic> {
        let settings = self.in_force(def);
        let old = self.topic_by_id(def.id).map(|old| (old.replicas.clone(), old.traffic.clone()));
        let (mut replicas, traffic) = old.unwrap_or_default();
        replicas.iter().for_each(|replica| replica.with(|partition| partition.configure(settings)));
        for partition in replicas.len() as u32..def.partitions() {
            let name = format!("partition {partition} of topic {:?}", def.name());
            let replica =
                self.storage.open_replica(LogId { topic: def.id, partition }, name, settings);
            replica.with(|partition| partition.first_producer_id = def.first_producer_id());
            replicas.push(replica);
        }
        let topic =
            Arc::new(Topic { def: def.clone(), replicas, traffic, turn: AtomicU32::new(0) });
        let mut topics = self.topics.write();
        topics.by_name.insert(def.name().to_owned(), topic.clone());
        topics.by_id.insert(def.id, topic.clone());
        topics.version += 1;
        topic
    }

    fn destroy_topic(&self, def: &TopicDef) -> Result<()> {
        {
            let mut topics = self.topics.write();
            if topics.by_id.remove(&def.id).is_some() {
                topics.by_name.remove(def.name());
                topics.version += 1;
            }
        }
        let why = ErrorKind::TopicNotFound.because(format!("topic {:?} was deleted", def.name()));
        let logs = (0..def.partitions()).map(|partition| LogId { topic: def.id, partition });
        self.storage.destroy(&logs.collect::<Vec<_>>(), &why)?;
        self.sweep_bookmarks(|_, log, _| log.topic == def.id)?;
        let forget = |catalog: &Catalog, changes: &mut Changes| {
            catalog.finish_delete(def.id, changes);
            Ok(())
        };
        self.catalog.update(forget)?.sync()
    }
}
