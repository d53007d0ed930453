//! Runs the accounts. Checks go by a copy that is replaced after each durable change, so that none
//! waits for the disk.

use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_protocol::{Error, Result};
use tokio::sync::watch;

use super::Broker;
use super::state_log::StateLog;
use tidelog_coordinator::accounts::{Accounts, Verifier};
use tidelog_coordinator::state::Changes;
use tidelog_storage::folder::Storage;
use tidelog_storage::log::LogId;

pub(super) struct Registry {
    log: StateLog<Accounts>,
    /// With a number that rises at each change.
    published: watch::Sender<(Arc<Accounts>, u64)>,
    /// The epoch of the log when it was last published. It is held through each change.
    epoch: Mutex<u64>,
}

impl Registry {
    pub fn open(storage: &Arc<Storage>) -> Registry {
        let log = StateLog::open(storage, LogId::ACCOUNTS);
        Registry { log, published: watch::Sender::default(), epoch: Mutex::new(0) }
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    pub fn published(&self) -> (Arc<Accounts>, u64) {
        self.published.borrow().clone()
    }

    fn publish(&self, epoch: &mut u64) -> Result<()> {
        let present = self.log.epoch();
        let accounts = Arc::new(self.log.read(|it| Ok(it.clone()))?.sync()?);
        self.published.send_modify(|it| *it = (accounts, it.1 + 1));
        *epoch = present;
        Ok(())
    }
}

impl Broker {
    /// Looks at the accounts that are in force. This does not block, and nor may `look`.
    pub fn with_accounts<T>(&self, look: impl FnOnce(&Accounts) -> T) -> T {
        look(&self.accounts.published.borrow().0)
    }

    /// Tells of each change from now on.
    pub fn watch_accounts(&self) -> watch::Receiver<(Arc<Accounts>, u64)> {
        self.accounts.published.subscribe()
    }

    /// Returns once the change is durable and in force.
    pub fn change_accounts<T>(
        &self,
        decide: impl FnOnce(&Accounts, &mut Changes) -> Result<T>,
    ) -> Result<T> {
        let mut epoch = self.accounts.epoch.lock();
        let value = self.accounts.log.update(decide)?.sync()?;
        self.accounts.publish(&mut epoch).map(|()| value)
    }

    /// Takes in the log after it has been opened or recovered.
    pub(super) fn publish_accounts(&self) -> Result<()> {
        let mut epoch = self.accounts.epoch.lock();
        match self.accounts.log.epoch() {
            present @ 1.. if present == *epoch => Ok(()),
            _ => self.accounts.publish(&mut epoch),
        }
    }

    pub fn hash_password(&self, password: &str) -> Result<Vec<Verifier>> {
        Verifier::of_password(password, &[], || self.env().random.bits())
    }

    /// Hashes a password that is to replace the one that `user` has.
    pub fn hash_new_password(&self, user: &str, password: &str) -> Result<Vec<Verifier>> {
        let old = self.with_accounts(|it| it.user(user).map(|it| it.verifiers.clone()));
        Verifier::of_password(password, &old.unwrap_or_default(), || self.env().random.bits())
    }
}
