//! Aborts transactions that are open in a log, but that the coordinator does not know.
//!
//! Such an orphan would hold committed readers back for ever. Only a repair of the coordinator's log
//! can leave one, or a copy of that log from another time.

use std::collections::BTreeSet;

use tidelog_protocol::Result;
use tidelog_storage::log::{LogId, TransactionOutcome};
use tidelog_storage::partition::TransactionRequest;

use super::Transactions;
use super::participant::{OpenTransaction, WriteMarker};
use super::routing::{Request, all_answered};

impl Transactions {
    pub(super) async fn abort_orphans(&self) -> Result<()> {
        // A cluster's logs are not repaired, and a coordinator that has been replaced would see orphans where
        // there are none.
        if self.outage().is_some() || self.partitions.cluster.is_some() {
            return Ok(());
        }
        for replica in self.partitions.storage.replicas() {
            let marks = replica.watermarks();
            let may_have_any =
                marks.last_stable < marks.high_watermark || replica.id == LogId::BOOKMARKS;
            if marks.serving && may_have_any {
                self.abort_orphans_in(replica.id).await?;
            }
        }
        Ok(())
    }

    /// The log is asked first, and the coordinator second. A transaction that ends in between looks
    /// like an orphan, but its marker then finds nothing open, or is overtaken by a later number.
    async fn abort_orphans_in(&self, log: LogId) -> Result<()> {
        let leader_epoch = self.participants.leader_epoch(log);
        let mut open = self.participants.open_transactions(log)?;
        if open.is_empty() {
            return Ok(());
        }
        let known = self.log.read(|state| {
            let active = state.active().filter(|(_, it)| it.logs.contains(&log));
            let producers = active.map(|(_, it)| it.metadata.latest_producer_id());
            Ok((self.epoch(), BTreeSet::from_iter(producers)))
        });
        let (coordinator_epoch, known) = known.committed().await?;
        // Asking again leaves out those that have simply ended.
        let still_open = self.participants.open_transactions(log)?;
        open.retain(|it| !known.contains(&it.producer_id) && still_open.contains(it));
        let abort = |OpenTransaction { producer_id, producer_epoch: epoch, number }| {
            tracing::warn!(%log, producer_id, "aborting a transaction that has no record");
            let request =
                TransactionRequest { coordinator_epoch, leader_epoch, producer_id, number };
            let outcome = TransactionOutcome { producer_id, epoch, commits: false };
            self.participants
                .send(log, Request::WriteMarker(WriteMarker { request, outcome, bounds: None }))
        };
        all_answered(open.into_iter().map(abort).collect()).await
    }
}
