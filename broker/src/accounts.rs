//! The `Accounts` service: users, tokens and rules.
//!
//! Every request checks a right, and no check may wait for the disk. So checks use a published copy of
//! the accounts, which is replaced after each change has been committed.

use std::sync::Arc;
use std::time::Duration;

use tidelog_coordinator::accounts::{Accounts as State, Verifier};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Error, Result};
use tidelog_replication::{Metadata, RecordSet};
use tidelog_storage::disk::Env;
use tokio::sync::{Mutex, watch};

use crate::background::BackgroundTask;
use crate::partitions::Partitions;
use crate::shared_log::SharedLog;

pub struct Accounts {
    env: Env,
    pub(crate) log: SharedLog<State>,
    published: watch::Sender<Published>,
    /// The log's epoch when the accounts were last published. Each change holds this lock until it is
    /// published, so that copies are published in order.
    published_epoch: Mutex<u64>,
}

/// The accounts that are in force.
#[derive(Clone, Default)]
pub struct Published {
    pub accounts: Arc<State>,
    /// Rises with each change.
    pub version: u64,
}

impl Accounts {
    pub async fn open(partitions: &Arc<Partitions>) -> Result<Arc<Accounts>> {
        let accounts = Accounts {
            env: partitions.env().clone(),
            log: SharedLog::open(partitions, RecordSet::Accounts),
            published: watch::Sender::default(),
            published_epoch: Mutex::new(0),
        };
        accounts.reload().await?;
        Ok(Arc::new(accounts))
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let reload = |this: Arc<Self>| async move { this.reload().await };
        vec![BackgroundTask::new("reloading accounts", Duration::from_secs(5), self, reload)]
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    pub fn published(&self) -> Published {
        self.published.borrow().clone()
    }

    /// Shows `look` the accounts that are in force. This does not block, and `look` must not either.
    pub fn with<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.published.borrow().accounts)
    }

    /// Returns a future that ends at the first change after this call.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.published.subscribe();
        async move { drop(changes.changed().await) }
    }

    /// Returns once the change is committed and in force.
    pub async fn change<T>(
        &self,
        decide: impl FnOnce(&State, &mut Changes) -> Result<T> + Clone,
    ) -> Result<T> {
        let SharedLog::Local(log) = &self.log else {
            return self.log.commit(decide, |_| None).await;
        };
        let mut epoch = self.published_epoch.lock().await;
        let value = log.update(decide).committed().await?;
        self.publish(&mut epoch).await.map(|()| value)
    }

    /// Puts in force the accounts that the cluster has agreed on.
    pub fn advance(&self, metadata: &Metadata) {
        self.log.advance(metadata, |state| self.replace(Arc::new(state.clone())));
    }

    /// Has every open stream check its rights again.
    pub fn recheck(&self) {
        self.published.send_modify(|_| {});
    }

    fn replace(&self, accounts: Arc<State>) {
        self.published.send_modify(|old| *old = Published { accounts, version: old.version + 1 });
    }
    /// Publishes the accounts if their log has been opened or recovered since they last were.
    async fn reload(&self) -> Result<()> {
        let SharedLog::Local(log) = &self.log else { return Ok(()) };
        let mut epoch = self.published_epoch.lock().await;
        match log.epoch() {
            present @ 1.. if present == *epoch => Ok(()),
            _ => self.publish(&mut epoch).await,
        }
    }

    async fn publish(&self, epoch: &mut u64) -> Result<()> {
        let present = self.log.local().epoch();
        let accounts = Arc::new(self.log.read(|state| Ok(state.clone())).committed().await?);
        self.replace(accounts);
        *epoch = present;
        Ok(())
    }

    /// Hashes a password for `user`. If the user has one already, the result also recognises that one
    /// as outdated.
    pub fn hash_password(&self, user: &str, password: &str) -> Result<Vec<Verifier>> {
        let old = self.with(|accounts| accounts.user(user).map(|user| user.verifiers.clone()));
        Verifier::of_password(password, &old.unwrap_or_default(), || self.env.random.bits())
    }
}
