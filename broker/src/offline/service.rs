//! The changes to a stopped broker's folder for which a broker has to open it. Nothing expires
//! meanwhile.

use std::sync::Arc;

use serde_json::json;
use tidelog_config::Settings;
use tidelog_protocol::{ErrorKind, Result};

use super::{Cause, Error, Folder};
use crate::access::Guard;
use crate::broker::{Broker, OpenError};
use tidelog_coordinator::accounts::UserChange;

impl Folder {
    pub(super) fn with_broker<T>(
        self,
        work: impl FnOnce(&Arc<Broker>) -> Result<T>,
    ) -> Result<T, Error> {
        let mut settings = Settings::default();
        (settings.data.dir, settings.limits.partitions) =
            (self.store.root().to_path_buf(), usize::MAX);
        settings.retention.paused = true;
        drop(self.lock);
        let run = || -> Result<T, OpenError> {
            // Whatever is waited for is synced by the one who waits.
            let broker = Arc::new(Broker::open(self.store.env.clone(), settings, Box::new(drop))?);
            let (outcome, closed) = (work(&broker), broker.close());
            Ok(closed.and(outcome)?)
        };
        run().map_err(|why| Error(Cause::Open(why)))
    }

    /// Gives a user a new password, which ends no token.
    pub fn reset_password(self, user: &str, password: &str) -> Result<(), Error> {
        self.with_broker(|broker| {
            let verifiers = broker.hash_new_password(user, password)?;
            broker.change_accounts(|accounts, changes| {
                if accounts.user(user).is_none() {
                    let admins: Vec<_> =
                        accounts.users().filter(|it| it.is_admin).map(|it| &it.name).collect();
                    return Err(ErrorKind::UserNotFound.because(format!(
                        "user {user:?} does not exist; the admins are {admins:?}"
                    )));
                }
                accounts.alter_user(user, Some(verifiers), UserChange::default(), changes)
            })?;
            let details = json!({ "user": user, "new_password": true, "offline": true });
            Guard::new(broker.clone())
                .iter()
                .for_each(|guard| guard.audit_own("user.alter", details.clone()));
            Ok(())
        })
    }
}
