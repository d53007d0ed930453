//! Looking at transactions.

use std::sync::Arc;

use tidelog_protocol::Result;

use crate::broker::bookmarks::Placed;
use crate::broker::{Broker, PendingCommit, Topic};
use tidelog_coordinator::transaction::{Transaction, TransactionMetadata};
use tidelog_storage::log::{LogId, ProducerState};

/// An id's latest transaction, with what waits for its outcome.
pub struct TransactionStatus {
    pub holder: TransactionMetadata,
    /// By topic name and partition.
    pub partitions: Vec<(Arc<Topic>, u32)>,
    /// Each with its group.
    pub bookmarks: Vec<(String, Placed)>,
}

impl Broker {
    /// Every id, in order.
    pub fn list_transactions(&self) -> Result<PendingCommit<Vec<(String, TransactionMetadata)>>> {
        self.transactions
            .read(|all| Ok(all.iter().map(|(id, it)| (id.clone(), it.holder)).collect()))
    }

    pub fn describe_transaction(&self, id: &str) -> Result<TransactionStatus> {
        let Transaction { holder, logs, .. } =
            self.transactions.read(|all| all.existing(id).cloned())?.sync()?;
        let named = |log: &LogId| Some((self.topic_by_id(log.topic)?, log.partition));
        let mut partitions: Vec<_> = logs.iter().filter_map(named).collect();
        partitions.sort_by(|(a, _), (b, _)| a.def.name().cmp(b.def.name()));
        let mut bookmarks = Vec::new();
        if logs.contains(&LogId::BOOKMARKS) {
            let pending = self.groups.read(|groups| {
                Ok(groups
                    .pending(holder.writer())
                    .map(|(name, its)| (name.clone(), its.clone()))
                    .collect::<Vec<_>>())
            });
            for (group, its) in pending?.sync()? {
                bookmarks.extend(self.place(its).into_iter().map(|it| (group.clone(), it)));
            }
        }
        Ok(TransactionStatus { holder, partitions, bookmarks })
    }

    /// The id whose open or ending transaction writes as this producer, if that can be told.
    pub fn transaction_of(&self, producer_id: i64) -> Option<(String, TransactionMetadata)> {
        let found = self.transactions.peek(|all| {
            let found = all.active().find(|(_, it)| it.holder.writer() == producer_id);
            Ok(found.map(|(id, it)| (id.clone(), it.holder)))
        });
        found.ok().flatten()
    }

    pub(in crate::broker) fn oldest_transaction(
        &self,
        is_shown: impl Fn(&str) -> bool,
    ) -> Option<(String, TransactionMetadata)> {
        let found = self.transactions.peek(|all| {
            let found = all
                .active()
                .filter(|(id, _)| is_shown(id))
                .min_by_key(|(_, it)| it.holder.started_at);
            Ok(found.map(|(id, it)| (id.clone(), it.holder)))
        });
        found.ok().flatten()
    }

    /// The producers that a partition remembers, by id.
    pub fn producers(&self, topic: &Topic, partition: u32) -> Result<Vec<(i64, ProducerState)>> {
        topic.replica(partition)?.with(|it| {
            Ok(it.log()?.producers().iter().map(|(id, trail)| (id, trail.clone())).collect())
        })
    }
}
