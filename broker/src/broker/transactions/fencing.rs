//! Fences every transactional producer once the coordinator's log has lost records.
//!
//! A repair asks for this with a file in the data folder, which it makes before it changes the log.
//! The coordinator takes no other step while that file is there, so no crash can skip the fencing.

use std::path::PathBuf;

use tidelog_protocol::{ErrorKind, Result};

use crate::broker::Broker;
use tidelog_storage::disk;
use tidelog_storage::log::Store;

/// Whether the data folder is known to hold no request.
#[derive(Default)]
pub(in crate::broker) struct Fencing {
    is_done: bool,
}

fn request_file(store: &Store) -> PathBuf {
    store.root().join("fence-transactions")
}

/// Has the next broker that opens this data folder fence every transactional id.
pub fn request_fencing(store: &Store) -> disk::Result<()> {
    store.env.disk.replace_atomically(&request_file(store), &[]).map(drop)
}

impl Broker {
    pub(super) fn fence_if_requested(&self) -> Result<()> {
        let mut fencing = self.fencing.lock();
        if fencing.is_done {
            return Ok(());
        }
        let (store, disk) = (&self.storage.store, &self.env().disk);
        let unavailable = |cause: disk::Error| ErrorKind::Unavailable.because(cause.to_string());
        match disk.open(&request_file(store)) {
            Ok(_) => {
                self.fence_transactional_ids(true)?;
                disk.remove(&request_file(store)).map_err(unavailable)?;
                disk.sync_folder(store.root()).map_err(unavailable)?;
            }
            Err(cause) if cause.is_not_found() => {}
            Err(cause) => return Err(unavailable(cause)),
        }
        fencing.is_done = true;
        Ok(())
    }

    /// Takes every transactional id from its holder, and passes over the producer ids that may have
    /// been given out. Open transactions are aborted at once if it `aborts`, or else at their
    /// timeout. No producer may have been served since the broker opened.
    pub fn fence_transactional_ids(&self, aborts: bool) -> Result<()> {
        self.skip_producer_ids()?;
        let mut next = Some(String::new());
        while let Some(after) = next {
            next = self.store_step(|all, turn| all.fence_after(&after, aborts, turn))?.sync()?;
        }
        tracing::warn!("fenced every transactional id, since its latest state may have been lost");
        Ok(())
    }
}
