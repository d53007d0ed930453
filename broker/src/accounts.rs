//! The `Accounts` service: users, tokens and rules.
//!
//! Every request checks a right, and no check may wait for the disk. So checks use a published copy of
//! the accounts, which is replaced after each change has been committed.

use std::sync::Arc;
use std::time::Duration;

use tidelog_coordinator::accounts::{Accounts as State, Verifier};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Error, Result};
use tidelog_storage::disk::Env;
use tidelog_storage::folder::Storage;
use tidelog_storage::log::LogId;
use tokio::sync::{Mutex, watch};

use crate::background::BackgroundTask;
use crate::state_log::StateLog;

pub struct Accounts {
    env: Env,
    log: StateLog<State>,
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
    pub async fn open(storage: &Arc<Storage>) -> Result<Arc<Accounts>> {
        let accounts = Accounts {
            env: storage.store.env.clone(),
            log: StateLog::open(storage, LogId::ACCOUNTS),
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
        decide: impl FnOnce(&State, &mut Changes) -> Result<T>,
    ) -> Result<T> {
        let mut epoch = self.published_epoch.lock().await;
        let value = self.log.update(decide).committed().await?;
        self.publish(&mut epoch).await.map(|()| value)
    }

    /// Publishes the accounts if their log has been opened or recovered since they last were.
    async fn reload(&self) -> Result<()> {
        let mut epoch = self.published_epoch.lock().await;
        match self.log.epoch() {
            present @ 1.. if present == *epoch => Ok(()),
            _ => self.publish(&mut epoch).await,
        }
    }

    async fn publish(&self, epoch: &mut u64) -> Result<()> {
        let present = self.log.epoch();
        let accounts = Arc::new(self.log.read(|state| Ok(state.clone())).committed().await?);
        self.published.send_modify(|old| *old = Published { accounts, version: old.version + 1 });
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
