//! The changes to a stopped broker's folder for which a broker has to open it. Nothing expires
//! meanwhile.

use std::sync::Arc;

use serde_json::json;
use tidelog_config::Settings;
use tidelog_protocol::{ErrorKind, Result};

use super::{Cause, Error, Folder};
use crate::access::Guard;
use crate::auth::UserChange;
use crate::broker::{Broker, OpenError};

/// What a start would take from a topic at once, by its TTL or its size cap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expiring {
    /// The topic's name.
    pub topic: String,
    /// How many records.
    pub records: u64,
}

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
            let verifiers = broker.hash_password(password)?;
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

    /// Readies the files of a backup for their first start, and tells what that would expire.
    pub fn finish_restore(self) -> Result<Vec<Expiring>, Error> {
        self.with_broker(|broker| {
            // The broker that was backed up has gone on to give out more.
            broker.skip_producer_ids()?;
            // Its backups must not pass for those of that broker, which may be newer.
            broker.renew_cluster_id()?;
            let mut all = Vec::new();
            for topic in broker.topics() {
                let records = broker.records_removed_under(&topic, &topic.def.settings)?;
                all.extend(
                    (records > 0).then(|| Expiring { topic: topic.def.name().to_owned(), records }),
                );
            }
            Ok(all)
        })
    }
}
