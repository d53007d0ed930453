//! The broker as a whole: its status, its meters and backups.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use tidelog_protocol::{Error, ErrorKind, Result, Timestamp};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::{Access, Guard};
use crate::broker::{Sample, Standing, Status};
use tidelog_storage::log::ImageFile;

/// The data folder at one instant. No other backup can begin while it lives.
pub struct Backup {
    pub cluster_id: Uuid,
    pub time: Timestamp,
    pub files: Vec<ImageFile>,
    _turn: OwnedSemaphorePermit,
}

impl Guard {
    /// Why the broker cannot serve at all. This blocks.
    pub fn outage(&self) -> Option<Error> {
        self.broker.own_outages().pop().map(|outage| outage.why)
    }

    /// Records what is wrong with the TLS files, or that nothing is.
    pub fn set_certificate_error(&self, error: Option<String>) {
        *self.certificate_error.lock() = error;
    }
}

impl Access {
    /// Each group's standings go to `visit` on the way.
    pub fn status(&self, visit: impl FnMut(&str, &[Standing])) -> Result<Status> {
        self.screen(self.check_login())?;
        Ok(self.broker().survey(|resource, name| self.sees(resource, name), visit))
    }

    /// What is wrong with the TLS files. Only an admin is told the details, which include a path.
    pub fn certificate_error(&self) -> Option<String> {
        let error = self.guard().certificate_error.lock().clone()?;
        let summary = "the broker cannot use its TLS files; its log says why";
        Some(if self.is_admin() { error } else { summary.to_owned() })
    }

    pub fn history(&self, after: Timestamp) -> Result<Vec<Sample>> {
        self.screen(self.check_login()).map(|()| self.broker().history(after))
    }

    pub fn free_bytes(&self) -> u64 {
        self.broker().free_bytes()
    }

    pub fn is_disk_full(&self) -> bool {
        self.broker().is_disk_full()
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.broker().unsynced_bytes()
    }

    /// Records how the sending of the backup that was cut at `time` has ended. This blocks.
    pub fn note_backup(&self, time: Timestamp, outcome: &Result<()>) {
        match outcome {
            Ok(()) => drop(self.guard().meters().last_backup.fetch_max(time.0, Relaxed)),
            Err(error) => self.audit_change("backup", json!({}), Some(error)),
        }
    }

    pub fn back_up(&self) -> Result<Backup> {
        self.require_admin()?;
        self.change("backup", json!({}), |broker| {
            let _turn = self.guard().backups.clone().try_acquire_owned().map_err(|_| {
                ErrorKind::Unavailable
                    .because("another backup is running; try again when it has ended")
            })?;
            let cluster_id = broker.cluster_id()?;
            let files = broker.image().map_err(|why| {
                why.kind().because(format!("a backup has to be whole, but {why}"))
            })?;
            Ok(Backup { cluster_id, time: broker.now(), files, _turn })
        })
    }
}
