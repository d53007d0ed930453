//! The `Partitions` service: the data folder, and the partitions of every topic that is in service.
//!
//! The `Topics` service decides which topics exist, and tells this one once a decision is committed.
//! So whatever is looked up here is committed state, and a look-up never blocks.

mod append;
mod fetch;
mod figures;
mod keys;
mod position;
mod query;
mod split;
mod stats;
mod topic;
mod trim;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidelog_config::{Settings, TopicSettings};
use tidelog_coordinator::catalog::{TopicDef, topic_not_found};
use tidelog_protocol::{ErrorKind, Result, Timestamp};
use tidelog_storage::disk::Env;
use tidelog_storage::folder::{Replica, Storage};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Role;
use uuid::Uuid;

pub use append::Acknowledgement;
pub use fetch::{AwaitReadable, Fetch, FetchBudget, Fetched, Locate, Located};
pub use figures::{GetTopicFigures, TopicFigures};
pub use keys::Latest;
pub use position::{ReadFrom, out_of_range};
pub use query::{ForPartition, Query};
pub use split::{BatchTarget, PartitionedRecords};
pub use stats::{GetStats, PartitionStats};
pub use topic::{Placement, Topic};
pub use trim::{ApplyTrim, Compact, PlanTrim, Totals, Trimmed};

use crate::background::BackgroundTask;
use crate::cluster::Cluster;
use crate::meters::Meters;

/// How long a write that nobody waits for goes without a sync. The wait lets a burst finish before the
/// disk competes with it for the CPU, and leaves time to sync within a second of the write.
const FLUSH_DELAY: Duration = Duration::from_millis(700);
const SECOND: Duration = Duration::from_secs(1);

pub struct Partitions {
    pub settings: Arc<Settings>,
    pub storage: Arc<Storage>,
    pub meters: Arc<Meters>,
    /// `None` for a broker on its own.
    pub cluster: Option<Arc<Cluster>>,
    topics: RwLock<TopicIndex>,
    /// The version of `topics` for which stray key indexes have been removed.
    keys_swept_at: Mutex<Option<u64>>,
    /// Heavy writers queue here for the write window, so that they are served in order.
    heavy_writers: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct TopicIndex {
    by_name: BTreeMap<String, Arc<Topic>>,
    by_id: BTreeMap<Uuid, Arc<Topic>>,
    /// Rises with each change to any topic.
    version: u64,
}

impl Partitions {
    pub fn new(
        storage: Arc<Storage>,
        settings: &Arc<Settings>,
        cluster: Option<Arc<Cluster>>,
    ) -> Arc<Partitions> {
        Arc::new(Partitions {
            settings: settings.clone(),
            meters: Meters::new(storage.store.meters.clone()),
            storage,
            cluster,
            topics: RwLock::default(),
            keys_swept_at: Mutex::default(),
            heavy_writers: Default::default(),
        })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let task = |name, pause, run| BackgroundTask::local(name, pause, self, run);
        let storage = self.storage.clone();
        let journal_has_filled = move || {
            let storage = storage.clone();
            async move { storage.journal_has_filled().await }
        };
        let compaction = |_| {
            task("compaction", SECOND, |this| {
                this.storage.clean();
                Ok(())
            })
        };
        let mut tasks = vec![
            task("syncing", SECOND / 8, |this| {
                this.storage.flush(FLUSH_DELAY);
                Ok(())
            })
            .only_if(&self.storage, Storage::has_delayed_syncs),
            task("journalling", SECOND / 8, |this| this.storage.rotate_journal(SECOND))
                .or_when(journal_has_filled)
                .only_if(&self.storage, Storage::journal_may_need_rotation),
            task("joining the journal", SECOND / 16, |this| this.storage.admit_to_journal())
                .only_if(&self.storage, Storage::journal_has_refused),
            task("retention", SECOND / 2, |this| this.storage.maintain()),
            task("indexing keys", SECOND, Partitions::index_keys),
            task("freeing disk", SECOND / 4, |this| {
                this.storage.reap();
                Ok(())
            }),
            task("closing files", 5 * SECOND, |this| {
                this.storage.store.close_unused();
                Ok(())
            }),
            task("scrubbing", SECOND, |this| this.storage.scrub(&this.settings.scrub)),
            task("producer expiry", 10 * SECOND, Partitions::forget_producers),
        ];
        tasks.extend((0..self.settings.compaction.threads).map(compaction));
        tasks
    }

    pub fn env(&self) -> &Env {
        &self.storage.store.env
    }

    /// The role in which a log is opened. In a cluster it follows until it is told otherwise.
    pub fn first_role(&self) -> Role {
        if self.cluster.is_some() { Role::Follower } else { Role::Alone }
    }
    /// The time with which to stamp something new.
    pub fn now(&self) -> Timestamp {
        self.storage.now()
    }

    /// The time by which to decide that something is old enough to delete. It is earlier than
    /// [`Partitions::now`] while a jump of the system clock is in doubt.
    pub fn expiry_time(&self) -> Timestamp {
        self.storage.store.clock.expiry_time()
    }

    pub fn new_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.env().random.bits().to_le_bytes()).into_uuid()
    }

    /// The topic with this name, which must also have this id unless `id` is empty.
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

    pub fn topic_named(&self, name: &str) -> Option<Arc<Topic>> {
        self.topics.read().by_name.get(name).cloned()
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<Arc<Topic>> {
        self.topics.read().by_id.get(&id).cloned()
    }

    /// The topic of a log that another node has named.
    pub fn topic_of(&self, log: LogId) -> Result<Arc<Topic>> {
        self.topic_by_id(log.topic)
            .ok_or_else(|| ErrorKind::TopicNotFound.because("the topic has just been deleted"))
    }
    /// Every topic, in the order of their names.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.topics.read().by_name.values().cloned().collect()
    }

    /// A number that rises with each change to any topic. Read it before the topics that it stands
    /// for, so that a change in between is noticed the next time.
    pub fn topics_version(&self) -> u64 {
        self.topics.read().version
    }

    /// The partition that holds `log`, unless its topic has been deleted.
    pub fn replica(&self, log: LogId) -> Option<Arc<Replica>> {
        self.topic_by_id(log.topic)?.replica(log.partition).ok().cloned()
    }

    /// The settings that a topic's partitions run under.
    pub fn settings_in_force(&self, topic: &TopicDef) -> TopicSettings {
        let mut settings = topic.settings;
        settings.paused |= self.settings.retention.paused;
        settings
    }

    /// Puts a new topic in service, or brings one up to date with its definition. It can be repeated.
    pub fn serve(&self, def: &TopicDef) -> Arc<Topic> {
        let settings = self.settings_in_force(def);
        let old = self.topic_by_id(def.id).map(|old| (old.replicas.clone(), old.traffic.clone()));
        let (mut replicas, traffic) = old.unwrap_or_default();
        replicas.iter().for_each(|replica| replica.with_partition(|it| it.configure(settings)));
        for partition in replicas.len() as u32..def.partitions() {
            let name = format!("partition {partition} of topic {:?}", def.name());
            let log = LogId { topic: def.id, partition };
            let replica = self.storage.open_replica(self.first_role(), log, name, settings);
            replica
                .with_partition(|partition| partition.first_producer_id = def.first_producer_id());
            replicas.push(replica);
        }
        let topic = Arc::new(Topic::new(def.clone(), replicas, traffic, self.cluster.clone()));
        let mut topics = self.topics.write();
        topics.by_name.insert(def.name().to_owned(), topic.clone());
        topics.by_id.insert(def.id, topic.clone());
        topics.version += 1;
        topic
    }

    /// Takes a deleted topic out of service, and durably removes its files. It can be repeated.
    pub fn destroy(&self, def: &TopicDef) -> Result<()> {
        assert!(def.is_deleted(), "files are deleted only on a committed record");
        let mut topics = self.topics.write();
        if topics.by_id.remove(&def.id).is_some() {
            topics.by_name.remove(def.name());
            topics.version += 1;
        }
        drop(topics);
        let why = ErrorKind::TopicNotFound.because(format!("topic {:?} was deleted", def.name()));
        let logs = (0..def.partitions()).map(|partition| LogId { topic: def.id, partition });
        self.storage.destroy(&Vec::from_iter(logs), &why)
    }

    fn forget_producers(&self) -> Result<()> {
        let cutoff = self.expiry_time().minus(self.settings.producers.ttl);
        for replica in self.storage.replicas() {
            replica.with_partition_in_background(|partition| partition.forget_producers(cutoff));
        }
        Ok(())
    }
}
