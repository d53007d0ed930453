//! Fences every transactional producer once the coordinator's log has lost records.
//!
//! A repair asks for this with a file in the data folder, which it makes before it changes the log.
//! The coordinator takes no other step while that file is there, so no crash can skip the fencing.

use std::path::PathBuf;

use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::disk;
use tidelog_storage::log::Store;

use super::Transactions;

fn request_file(store: &Store) -> PathBuf {
    store.root().join("fence-transactions")
}

/// Has the next broker that opens this data folder fence every transactional id.
pub fn request_fencing(store: &Store) -> disk::Result<()> {
    store.env.disk.replace_atomically(&request_file(store), &[]).map(drop)
}

impl Transactions {
    pub(super) async fn fence_if_requested(&self) -> Result<()> {
        let (store, disk) = (&self.partitions.storage.store, &self.partitions.env().disk);
        let unavailable = |cause: disk::Error| ErrorKind::Unavailable.because(cause.to_string());
        // It is boxed because it runs once, and would otherwise make every step's future larger.
        let fence = || {
            Box::pin(async move {
                match disk.open(&request_file(store)).map(drop) {
                    Err(cause) if cause.is_not_found() => return Ok(()),
                    found => found.map_err(unavailable)?,
                }
                self.fence_all_ids(true).await?;
                disk.remove(&request_file(store)).map_err(unavailable)?;
                disk.sync_folder(store.root()).map_err(unavailable)
            })
        };
        self.is_fencing_done.get_or_try_init(fence).await.copied()
    }

    /// Takes every transactional id from its producer, and passes over the producer ids that may have
    /// been given out. Open transactions are aborted at once if `aborts` is set, and otherwise at their
    /// timeout. No producer may have been served since the broker opened.
    pub async fn fence_all_ids(&self, aborts: bool) -> Result<()> {
        self.producer_ids.skip_lost().await?;
        let mut next = Some(String::new());
        while let Some(after) = next {
            let fenced = self
                .step_without_fencing(|state, context| state.fence_after(&after, aborts, context));
            next = fenced.await.committed().await?;
        }
        tracing::warn!("fenced every transactional id, since its latest state may have been lost");
        Ok(())
    }
}
