//! Opening a data folder with all of its services, and closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidelog_config::Settings;

use tidelog_protocol::{Error, Timestamp};
use tidelog_storage::disk::{self, Disk, Env};
use tidelog_storage::folder::{Spawn, Storage};

use uuid::Uuid;

use crate::accounts::Accounts;
use crate::background::BackgroundTask;
use crate::backup::Lender;
use crate::cluster::Cluster;
use crate::groups::Groups;
use crate::history::History;
use crate::meters::Meters;
use crate::partitions::Partitions;
use crate::queues::Queues;
use crate::topics::Topics;
use crate::transactions::Transactions;

/// The services of one node.
pub struct Broker {
    pub settings: Arc<Settings>,
    pub meters: Arc<Meters>,
    pub(crate) partitions: Arc<Partitions>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) history: Arc<History>,
    pub(crate) lender: Arc<Lender>,
    /// When the broker began to open, on the monotonic clock.
    pub(crate) started: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data folder {0:?} is in use by another process")]
    InUse(PathBuf),
    #[error("{0:?} is a backup, and no data folder; make one of it with `tidelog restore`")]
    Backup(PathBuf),
    #[error("a restore into {0:?} has not finished; run `tidelog restore` again")]
    Restoring(PathBuf),
    #[error("a recovery of {0:?} has not finished; run `tidelog cluster recover` again")]
    Recovering(PathBuf),
    #[error("{}", .cause.with_remedy(.root))]
    Disk { cause: disk::Error, root: PathBuf },
    #[error(
        "{0:?} belongs to a node of a cluster, and cannot be used on its own; start it with its --peer and --seeds, or see `tidelog cluster recover` if the other nodes are lost for good"
    )]
    Clustered(PathBuf),
    #[error("the cluster refuses {0:?}, which is an old copy of a node's data folder")]
    RolledBack(PathBuf),
    #[error(transparent)]
    Catalog(#[from] Error),
}

impl Broker {
    /// Opens the data folder and recovers what it holds. `spawn` is given each sync to run.
    pub async fn open(env: Env, settings: Settings, spawn: Spawn) -> Result<Broker, OpenError> {
        check_alone(&*env.disk, &settings.data.dir)?;
        Broker::open_to_found(env, settings, spawn).await
    }

    /// Like [`Broker::open`], for a folder that is about to become a node, and may have begun to.
    pub async fn open_to_found(
        env: Env,
        settings: Settings,
        spawn: Spawn,
    ) -> Result<Broker, OpenError> {
        let started = env.clock.elapsed();
        Broker::assemble(open_storage(env, &settings, spawn)?, settings, None, started).await
    }

    pub(crate) async fn assemble(
        storage: Arc<Storage>,
        settings: Settings,
        cluster: Option<Arc<Cluster>>,
        started: Duration,
    ) -> Result<Broker, OpenError> {
        let settings = Arc::new(settings);
        let partitions = Partitions::new(storage, &settings, cluster);
        let accounts = Accounts::open(&partitions).await?;
        let groups = Groups::open(&partitions, &accounts);
        let topics = Topics::open(&partitions, &groups).await?;
        let transactions = Transactions::open(&partitions, &groups, &topics).await;
        let (meters, history) = (partitions.meters.clone(), History::new(&partitions));
        Ok(Broker {
            queues: Queues::open(&partitions, &topics),
            lender: Lender::new(&partitions, &transactions),
            settings,
            meters,
            partitions,
            accounts,
            groups,
            topics,
            transactions,
            history,
            started,
        })
    }

    /// Does what only a start that goes on to serve clients should: it migrates the settings of an
    /// earlier release, and warns of those that cannot take effect.
    pub async fn prepare_to_serve(&self) {
        if self.cluster().is_none() {
            self.topics.migrate().await;
        }
        self.topics.warn_of_unreachable_limits();
    }

    /// The work that has to be repeated for as long as the broker serves.
    pub fn background_tasks(&self) -> Vec<BackgroundTask> {
        let all = [
            self.partitions.background_tasks(),
            self.topics.background_tasks(),
            self.accounts.background_tasks(),
            self.groups.background_tasks(),
            self.transactions.background_tasks(),
            self.queues.background_tasks(),
            self.history.background_tasks(),
            self.lender.background_tasks(),
        ];
        all.into_iter().flatten().collect()
    }

    /// This node's cluster, unless it is a broker on its own.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.partitions.cluster.as_ref()
    }
    /// The time with which to stamp something new.
    pub fn now(&self) -> Timestamp {
        self.partitions.now()
    }

    pub fn env(&self) -> &Env {
        self.partitions.env()
    }

    /// The id that tells this data folder from any other. The first call makes it.
    pub async fn cluster_id(&self) -> Result<Uuid, Error> {
        match self.cluster() {
            Some(cluster) => Ok(cluster.metadata().id),
            None => self.topics.cluster_id().await,
        }
    }

    /// Makes long work, such as a compaction, give up.
    pub fn begin_stop(&self) {
        self.partitions.storage.begin_stop();
    }

    /// Syncs everything and lets go of the data folder. Every call after this one fails.
    pub async fn close(&self) -> Result<(), Error> {
        self.topics.between_changes(|| self.partitions.storage.close()).await
    }
}

/// The file in which a node keeps its identity and the cluster's metadata.
pub const CLUSTER_FILE: &str = "cluster";

/// Fails for the folder of a node. Whatever were written to it alone would differ from the other copies.
pub(crate) fn check_alone(disk: &dyn Disk, root: &Path) -> Result<(), OpenError> {
    match disk.open(&root.join(CLUSTER_FILE)) {
        Ok(_) => Err(OpenError::Clustered(root.to_owned())),
        Err(cause) if cause.is_not_found() || disk.list(root).is_err() => Ok(()),
        Err(cause) => Err(OpenError::Disk { cause, root: root.to_owned() }),
    }
}

pub(crate) fn open_storage(
    env: Env,
    settings: &Settings,
    spawn: Spawn,
) -> Result<Arc<Storage>, OpenError> {
    let root = || settings.data.dir.clone();
    let storage = Storage::open(env, settings, spawn)
        .map_err(|cause| OpenError::Disk { cause, root: root() })?;
    storage.map(Arc::new).ok_or_else(|| OpenError::InUse(root()))
}
