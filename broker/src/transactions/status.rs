//! Looking at transactions. All that is shown here is committed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_coordinator::transaction::{Transaction, TransactionMetadata};
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::Transactions;
use crate::cluster::Call;
use crate::groups::PartitionBookmark;
use crate::partitions::Topic;

/// An id's latest transaction, with what waits for its outcome.
pub struct TransactionStatus {
    pub metadata: TransactionMetadata,
    /// In the order of topic name and partition.
    pub partitions: Vec<(Arc<Topic>, u32)>,
    /// Each with the name of its group.
    pub bookmarks: Vec<(String, PartitionBookmark)>,
}

#[derive(Serialize, Deserialize)]
pub struct ListActive {}

impl Call for ListActive {
    const NAME: &str = "list-active-transactions";
    type Reply = Vec<(String, TransactionMetadata)>;
}
impl Transactions {
    /// Every transactional id, in order.
    pub async fn list(&self) -> Result<Vec<(String, TransactionMetadata)>> {
        self.log.read(|state| Ok(state.iter().map(summary).collect())).committed().await
    }

    /// The ids whose transaction is open or being ended, in order.
    pub async fn list_active(&self) -> Result<Vec<(String, TransactionMetadata)>> {
        match &self.partitions.cluster {
            Some(cluster) => {
                cluster
                    .on_leader(LogId::TRANSACTIONS, &ListActive {}, || self.list_active_here())
                    .await
            }
            None => self.list_active_here().await,
        }
    }

    pub async fn list_active_here(&self) -> Result<Vec<(String, TransactionMetadata)>> {
        self.log.read(|state| Ok(state.active().map(summary).collect())).committed().await
    }

    pub async fn describe(&self, id: &str) -> Result<TransactionStatus> {
        let Transaction { metadata, logs, .. } =
            self.log.read(|state| state.existing(id).cloned()).committed().await?;
        let named = |log: &LogId| Some((self.partitions.topic_by_id(log.topic)?, log.partition));
        let mut partitions: Vec<_> = logs.iter().filter_map(named).collect();
        partitions.sort_by(|(a, _), (b, _)| a.def.name().cmp(b.def.name()));
        let mut bookmarks = Vec::new();
        if logs.contains(&LogId::BOOKMARKS) {
            bookmarks = self.groups.pending_bookmarks(metadata.latest_producer_id()).await?;
        }
        Ok(TransactionStatus { metadata, partitions, bookmarks })
    }
}

fn summary((id, transaction): (&String, &Transaction)) -> (String, TransactionMetadata) {
    (id.clone(), transaction.metadata)
}
