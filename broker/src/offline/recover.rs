//! Turns a node's data folder into that of a broker on its own, once its cluster's majority is lost for good.
//!
//! The node's copies become the only ones, whether or not they were in sync. As after a restore, the rest of
//! the cluster may have gone further, so epochs and producer ids are skipped and the cluster gets a new id.

use tidelog_replication::{Metadata, NodeId};
use tidelog_storage::disk;
use tidelog_storage::folder::EPOCHS_SKIPPED_BY_RESTORE;
use tidelog_storage::log::journal::LeftoverJournal;
use tidelog_storage::log::{Image, LogId};

use super::{Error, Folder, LogName};
use crate::backup::logs_of_metadata;

/// A log of which a node may not have everything.
pub struct PartitionAtRisk {
    pub log: LogName,
    pub loss: Loss,
    /// The other nodes that had a copy.
    pub others: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The node has no copy.
    All,
    /// Its copy was not in sync.
    Newest,
}

impl Folder {
    /// The logs that `node` did not have in sync, by the last `metadata` that it had. It cannot know what was
    /// decided after that.
    pub fn at_risk(&self, metadata: &Metadata, node: NodeId) -> Vec<PartitionAtRisk> {
        let lacking = metadata.logs().filter(|(_, state)| !state.is_complete(node));
        let mut all = Vec::from_iter(lacking.map(|(log, state)| PartitionAtRisk {
            log: self.name(log),
            loss: if state.replicas.contains(&node) { Loss::Newest } else { Loss::All },
            others: state.replicas.iter().copied().filter(|it| *it != node).collect(),
        }));
        all.sort_by(|a, b| a.log.cmp(&b.log));
        all
    }

    /// Gives the folder the catalog and the accounts of `metadata`, and readies it for its first start alone.
    /// The folder must no longer pass for a node's. This can be repeated.
    pub fn recover(mut self, metadata: &Metadata) -> Result<(), Error> {
        if let Some(damage) = self.checkpoint_damage {
            return Err(damage.into());
        }
        self.journal.redo()?;
        for image in logs_of_metadata(&self.store, metadata) {
            self.replace_log(image)?;
        }
        let latest_epoch = metadata.logs().map(|(_, state)| state.epoch).max().unwrap_or_default();
        self.checkpoints.skip_past_epoch(latest_epoch + EPOCHS_SKIPPED_BY_RESTORE);
        self.checkpoints.rewrite()?;
        LeftoverJournal::remove(&self.store)?;
        let trims = Vec::from_iter(metadata.logs().filter_map(|(log, it)| Some((log, it.trim?))));
        self.with_broker(async |broker| {
            // The node may have failed before it had carried these out.
            for (replica, trim) in
                trims.iter().filter_map(|(log, it)| Some((broker.partitions.replica(*log)?, it)))
            {
                // A partition that is out of service is reported by the first start.
                let _ = replica.with_partition(|it| it.trim(trim.start, trim.epoch));
            }
            broker.transactions.fence_all_ids(true).await?;
            broker.topics.renew_cluster_id().await.map(drop)
        })
    }

    fn replace_log(&mut self, Image { id, state, files }: Image) -> disk::Result<()> {
        assert!(
            [LogId::CATALOG, LogId::ACCOUNTS].contains(&id),
            "a node keeps nothing in these logs"
        );
        let (disk, folder) = (&self.store.env.disk, self.store.folder(id));
        disk.remove(&folder)?;
        disk.create_folders(&folder)?;
        for file in files {
            disk.replace_atomically(
                &self.store.root().join(&file.path),
                &[&file.read(0, file.len)?],
            )?;
        }
        self.checkpoints.overrule(id, state);
        Ok(())
    }
}
