//! All that the broker can do, for anyone. It checks limits, routes to partitions and coordinators,
//! and carries out what the coordinators have decided. Listeners reach it only through `access`.
//!
//! Its methods block, so a task calls them through [`lanes::run`]. What a task waits for without
//! a thread is a [`PendingCommit`] result or new records.

mod accounts;
mod admin;
mod adopt;
mod bookmarks;
mod commit;
mod expiry;
mod fetch;
mod group_deletion;
mod history;
mod kafka_groups;
mod keys;
mod lag;
pub mod lanes;
mod members;
mod pipeline;
mod plain;
mod produce;
mod producer_ids;
mod records;
mod roster;
mod running_clock;
mod seek;
mod state_log;
mod status;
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

pub use admin::Altered;
pub use bookmarks::{NewBookmark, Placed};
pub use commit::PendingCommit;
pub use fetch::{FetchBudget, Fetched, Located, Start};
pub use group_deletion::DeletedGroup;
pub use history::Sample;
pub use kafka_groups::Awaited;
pub use lag::{GroupSummary, Progress, Standing};
pub use members::{Assignment, Caller, Grant, News};
pub use pipeline::Pipeline;
pub use plain::{Spread, Target};
pub use produce::Checked;
pub use records::{Holdings, Totals, Trimmed};
pub use roster::Listed;
pub use running_clock::RunningClock;
pub use seek::{Move, Seek, SeekTo};
pub use status::Status;
pub use tidelog_storage::folder::{DiskState, Spawn, stopping};
pub use topics::Topic;
pub use transactions::{TransactionStatus, Writer, request_fencing};
pub use upkeep::BACKGROUND_TASKS;
#[cfg(test)]
pub use upkeep::BackgroundTask;

use crate::meters::Meters;
use accounts::Registry;
use history::History;
use members::Coordination;
use producer_ids::ProducerIds;
use state_log::StateLog;
use tidelog_coordinator::catalog::Catalog;
use tidelog_coordinator::group::Groups;
use tidelog_coordinator::transaction::Transactions;
use tidelog_storage::disk::{self, Env};
use tidelog_storage::folder::Storage;
use tidelog_storage::log::{ImageFile, LogId};
use topics::{Reconciler, Topics};
use transactions::{Fencing, Timeouts};

pub struct Broker {
    pub settings: Settings,
    storage: Arc<Storage>,
    catalog: StateLog<Catalog>,
    producer_ids: ProducerIds,
    groups: StateLog<Groups>,
    coordination: Mutex<Coordination>,
    transactions: StateLog<Transactions>,
    timeouts: Mutex<Timeouts>,
    fencing: Mutex<Fencing>,
    /// The topics in service, which follow the durable part of the catalog.
    topics: RwLock<Topics>,
    /// PendingCommit from a decision in the catalog until it has been carried out.
    reconciler: Mutex<Reconciler>,
    /// PendingCommit while a topic's expiry stands still for a change of its settings.
    altering: Mutex<()>,
    /// The version of `topics` for which stray key indexes have been removed.
    keys_swept_at: Mutex<Option<u64>>,
    accounts: Registry,
    history: Mutex<History>,
    started: Duration,
    meters: Arc<Meters>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data folder {0:?} is in use by another process")]
    InUse(PathBuf),
    #[error("{0:?} is a backup, and no data folder; make one of it with `tidelog restore`")]
    Backup(PathBuf),
    #[error("a restore into {0:?} has not finished; run `tidelog restore` again")]
    Restoring(PathBuf),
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
            meters: Meters::new(storage.store.meters.clone()),
            catalog: StateLog::open(&storage, LogId::CATALOG),
            groups: StateLog::open(&storage, LogId::BOOKMARKS),
            transactions: StateLog::open(&storage, LogId::TRANSACTIONS),
            timeouts: Mutex::default(),
            fencing: Mutex::default(),
            accounts: Registry::open(&storage),
            history: Mutex::default(),
            storage,
            producer_ids: ProducerIds::default(),
            coordination: Mutex::default(),
            topics: RwLock::default(),
            reconciler: Mutex::default(),
            altering: Mutex::default(),
            keys_swept_at: Mutex::default(),
            started,
        };
        broker.publish_accounts()?;
        broker.load_producer_ids()?;
        broker.open_topics()?;
        // A partition that is out of service must not stop the start, and the chore reports it.
        let _ = broker.tend_transactions().and(broker.abort_orphans());
        Ok(broker)
    }

    /// The time with which to stamp something new.
    pub fn now(&self) -> Timestamp {
        self.storage.now()
    }

    /// The time by which to decide that something is old enough to delete. It is earlier than
    /// [`Broker::now`] while a jump of the system clock is in doubt.
    pub fn expiry_time(&self) -> Timestamp {
        self.storage.store.clock.expiry_time()
    }

    pub fn env(&self) -> &Env {
        &self.storage.store.env
    }

    pub fn meters(&self) -> &Arc<Meters> {
        &self.meters
    }

    /// The files of the data folder at this instant, which is between two changes of topics.
    /// They hold no record that was trimmed before the call.
    pub fn image(&self) -> Result<Vec<ImageFile>, Error> {
        for replica in self.storage.replicas() {
            // Taking a snapshot moves the start past what has expired.
            replica.snapshot()?;
            self.storage.cut_trimmed(&replica)?;
        }
        let _no_changes = self.reconciler.lock();
        self.storage.image()
    }

    fn new_uuid(&self) -> Uuid {
        let bits = self.env().random.bits();
        uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid()
    }

    /// The id that tells this data folder from any other. The first call makes it.
    pub fn cluster_id(&self) -> Result<Uuid, Error> {
        self.catalog
            .update(|catalog, changes| Ok(catalog.cluster_id(self.new_uuid(), changes)))?
            .sync()
    }

    pub fn renew_cluster_id(&self) -> Result<Uuid, Error> {
        self.catalog
            .update(|_, changes| Ok(Catalog::new_cluster_id(self.new_uuid(), changes)))?
            .sync()
    }

    pub fn free_bytes(&self) -> u64 {
        self.storage.space.measure()
    }

    /// Whether records are being refused for want of disk. This does not block.
    pub fn is_disk_full(&self) -> bool {
        self.storage.store.is_full()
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
