//! Changes to a stopped broker's folder that need new records. They open a broker with no listeners
//! and no background tasks, on the caller's thread. Expiry is paused while that broker is open.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tidelog_config::Settings;
use tidelog_coordinator::accounts::UserChange;
use tidelog_protocol::{ErrorKind, Result};

use super::{Error, Folder};
use crate::access::AccessControl;
use crate::broker::{Broker, OpenError};

impl Folder {
    /// Opens a broker on the folder for `work`, and closes it again.
    pub(super) fn with_broker<T>(
        self,
        work: impl AsyncFnOnce(&Arc<Broker>) -> Result<T>,
    ) -> Result<T, Error> {
        let mut settings = Settings::default();
        (settings.data.dir, settings.limits.partitions) =
            (self.store.root().to_path_buf(), usize::MAX);
        settings.retention.paused = true;
        drop(self.lock);
        let run = async {
            let broker = Broker::open(self.store.env.clone(), settings, Box::new(|sync| sync()));
            let broker = Arc::new(broker.await?);
            let (outcome, closed) = (work(&broker).await, broker.close().await);
            Ok::<_, OpenError>(closed.and(outcome)?)
        };
        let outcome = run.now_or_never().expect("each sync has run as soon as it was asked for");
        outcome.map_err(Error::Open)
    }

    /// Gives a user a new password. The user's tokens stay valid.
    pub fn reset_password(self, user: &str, password: &str) -> Result<(), Error> {
        self.with_broker(async |broker| {
            let verifiers = broker.accounts.hash_password(user, password)?;
            let changed = broker.accounts.change(|accounts, changes| {
                if accounts.user(user).is_none() {
                    let admins = accounts.users().filter(|it| it.is_admin);
                    let admins = Vec::from_iter(admins.map(|it| &it.name));
                    let why = format!("user {user:?} does not exist; the admins are {admins:?}");
                    return Err(ErrorKind::UserNotFound.because(why));
                }
                accounts.alter_user(user, Some(verifiers), UserChange::default(), changes)
            });
            changed.await?;
            let details = json!({ "user": user, "new_password": true, "offline": true });
            if let Ok(control) = AccessControl::new(broker.clone()) {
                control.audit_without_caller("user.alter", details);
            }
            Ok(())
        })
    }
}
