//! The one API that listeners call. It checks limits, routes to partitions and coordinators, and
//! carries out what the coordinators have decided.
//!
//! Its methods block, so a task calls them through [`Broker::run`]. What a task waits for without
//! a thread is a [`Held`] result or new records.

mod admin;
mod adopt;
mod bookmarks;
mod fetch;
mod kafka_groups;
mod lag;
pub mod lanes;
mod members;
mod produce;
mod producer_ids;
mod records;
mod roster;
mod status;
mod storage;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidelog_config::Settings;
use tidelog_protocol::{Error, Timestamp};
use uuid::Uuid;

pub use bookmarks::{NewBookmark, Seek, SeekTo};
pub use fetch::{Fetched, Room, Start};
pub use kafka_groups::Awaited;
pub use lag::{Progress, Standing};
pub use members::{Assignment, Caller, Grant, News};

pub use roster::Listed;
pub use storage::{DiskState, Held, Spawn, stopping};
pub use topics::Topic;
pub use transactions::{TransactionStatus, Writer};
pub use upkeep::{CHORES, Chore};

use crate::catalog::Catalog;
use crate::disk::{self, Env};
use crate::group::Groups;
use crate::log::LogId;
use crate::txn::{Deadlines, Transactions};
use members::Coordination;
use producer_ids::ProducerIds;
use storage::{StateLog, Storage};
use topics::{Reconciler, Topics};

pub struct Broker {
    pub settings: Settings,
    storage: Arc<Storage>,
    catalog: StateLog<Catalog>,
    producer_ids: ProducerIds,
    groups: StateLog<Groups>,
    coordination: Mutex<Coordination>,
    transactions: StateLog<Transactions>,
    deadlines: Mutex<Deadlines>,
    /// The topics in service, which follow the durable part of the catalog.
    topics: RwLock<Topics>,
    /// Held from a decision in the catalog until it has been carried out.
    reconciler: Mutex<Reconciler>,
    started: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data folder {0:?} is in use by another process")]
    InUse(PathBuf),
    #[error("{}", .cause.with_remedy(.root))]
    Disk { cause: disk::Error, root: PathBuf },
    #[error(transparent)]
    Catalog(#[from] Error),
}

impl Broker {
    /// Opens the data folder and recovers what it holds. Syncs are run through `spawn`.
    pub fn open(env: Env, settings: Settings, spawn: Spawn) -> Result<Broker, OpenError> {
        let started = env.clock.elapsed();
        let root = settings.data.dir.clone();
        let storage = Storage::open(env, &settings, spawn)
            .map_err(|cause| OpenError::Disk { cause, root })?;
        let storage = Arc::new(storage.ok_or_else(|| OpenError::InUse(settings.data.dir.clone()))?);
        let broker = Broker {
            settings,
            catalog: StateLog::open(&storage, LogId::CATALOG),
            groups: StateLog::open(&storage, LogId::BOOKMARKS),
            transactions: StateLog::open(&storage, LogId::TRANSACTIONS),
            deadlines: Mutex::default(),
            storage,
            producer_ids: ProducerIds::default(),
            coordination: Mutex::default(),
            topics: RwLock::default(),
            reconciler: Mutex::default(),
            started,
        };
        broker.load_producer_ids()?;
        broker.open_topics()?;
        // A partition that is out of service must not stop the start, and the chore reports it.
        let _ = broker.tend_transactions().and(broker.abort_orphans());
        Ok(broker)
    }

    /// Calls `work` on a thread that may block. It runs to its end even if the future is dropped.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Broker>,
        work: impl FnOnce(&Broker) -> T + Send + 'static,
    ) -> T {
        let broker = self.clone();
        lanes::spawn(move || work(&broker))
            .await
            .unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic()))
    }

    pub fn now(&self) -> Timestamp {
        self.storage.now()
    }

    fn new_uuid(&self) -> Uuid {
        let bits = self.storage.store.env.random.bits();
        uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid()
    }

    /// The id that tells this data folder from any other. The first call makes it.
    pub fn cluster_id(&self) -> Result<Uuid, Error> {
        self.catalog
            .update(|catalog, changes| Ok(catalog.cluster_id(self.new_uuid(), changes)))?
            .sync()
    }

    pub fn free_bytes(&self) -> u64 {
        self.storage.space.measure()
    }

    /// Makes long work, such as a compaction, give up.
    pub fn begin_stop(&self) {
        self.storage.begin_stop();
    }

    /// Syncs everything and lets go of the data folder. Every call after this one fails.
    pub fn close(&self) -> Result<(), Error> {
        let _no_changes = self.reconciler.lock();
        self.storage.close()
    }
}
