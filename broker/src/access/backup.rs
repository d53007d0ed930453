//! Backups, which only an admin may take, one at a time.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use tidelog_protocol::{ErrorKind, Result, Timestamp};

use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::Access;
use crate::backup::Files;

/// No other backup can begin on this node while this one lives.
pub struct Backup {
    pub cluster_id: Uuid,
    pub time: Timestamp,
    pub files: Files,
    _only_one: OwnedSemaphorePermit,
}

impl Access {
    pub async fn back_up(&self) -> Result<Backup> {
        self.require_admin()?;
        let backup = async {
            let _only_one = self.control().backups.clone().try_acquire_owned().map_err(|_| {
                ErrorKind::Unavailable
                    .because("another backup is running; try again when it has ended")
            })?;
            let cluster_id = self.broker().cluster_id().await?;
            let files = self.broker().backup_files().await.map_err(|why| {
                why.kind().because(format!("a backup has to be whole, but {why}"))
            })?;
            Ok(Backup { cluster_id, time: self.now(), files, _only_one })
        };
        self.audited("backup", json!({}), backup.await)
    }

    /// Records how the sending of the backup that was taken at `time` has ended. This blocks.
    pub fn note_backup(&self, time: Timestamp, outcome: &Result<()>) {
        match outcome {
            Ok(()) => drop(self.control().meters().last_backup.fetch_max(time.0, Relaxed)),
            Err(error) => self.audit_change("backup", json!({}), Some(error)),
        }
    }
}
