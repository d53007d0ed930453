//! Runs the transaction coordinator, and carries out what it decides.
//!
//! | Before                      | This is durable                            |
//! |-----------------------------|--------------------------------------------|
//! | A write                     | The note that its log is in the transaction |
//! | The decision to commit      | Every write                                |
//! | The reply, and any marker   | The decision                               |
//! | The next transaction opens  | Every marker                               |
//!
//! A log is let into a transaction, shut out and marked only while the coordinator's state is
//! locked, so none of these can come late. That lock is taken before those of logs and groups.

mod ending;
mod fencing;
mod orphans;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use tidelog_protocol::Result;

pub(super) use fencing::Fencing;
pub use fencing::request_fencing;
pub use survey::TransactionStatus;

use super::{Broker, PendingCommit, RunningClock};
use tidelog_coordinator::transaction::{
    Deadlines, TransactionMetadata, TransactionRef, Transactions, Turn,
};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;

/// Who writes in a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Writer {
    pub claim: TransactionRef,
    /// Whether writing to a log makes it part of the transaction. Older Kafka clients say so first.
    pub enlists: bool,
}

/// When the open transactions time out.
#[derive(Default)]
pub(super) struct Timeouts {
    clock: RunningClock,
    deadlines: Deadlines,
}

impl Broker {
    /// Lets the coordinator take one step, and stores what it decides.
    fn transact<T>(
        &self,
        step: impl FnOnce(&Transactions, &mut Turn) -> Result<T>,
    ) -> Result<PendingCommit<T>> {
        self.fence_if_requested()?;
        self.store_step(step)
    }

    fn store_step<T>(
        &self,
        step: impl FnOnce(&Transactions, &mut Turn) -> Result<T>,
    ) -> Result<PendingCommit<T>> {
        self.transactions.update(|transactions, changes| {
            let (settings, new_producer_id) = (&self.settings, &|| self.new_producer_id());
            step(transactions, &mut Turn { now: self.now(), settings, new_producer_id, changes })
        })
    }

    /// Takes a transactional id. One who holds it already may show its `own` claim.
    pub fn acquire_id(
        &self,
        id: &str,
        timeout: Duration,
        own: Option<&TransactionRef>,
    ) -> Result<TransactionMetadata> {
        self.conclude(id, |transactions, turn| transactions.acquire(id, timeout, own, turn))
    }

    pub fn release_id(&self, claim: &TransactionRef) -> Result<PendingCommit<()>> {
        self.transact(|transactions, turn| transactions.release(claim, turn))
    }

    /// Makes `logs` part of the transaction.
    pub fn enlist(
        &self,
        claim: &TransactionRef,
        logs: &[LogId],
    ) -> Result<PendingCommit<TransactionMetadata>> {
        self.transact(|transactions, turn| transactions.enlist(claim, logs, turn))
    }

    /// Lets these partitions take the writer's batches. It costs one sync for all that are new to
    /// the transaction, and nothing for the others.
    pub fn admit(&self, writer: &Writer, logs: impl IntoIterator<Item = LogId>) -> Result<()> {
        let TransactionRef { producer_id, epoch, .. } = writer.claim;
        let replicas = logs.into_iter().filter_map(|log| self.replica(log));
        let new: Vec<_> =
            replicas.filter(|replica| !replica.with(|it| it.admits(producer_id, epoch))).collect();
        if new.is_empty() {
            return Ok(());
        }
        let logs: Vec<_> = new.iter().map(|replica| replica.id).collect();
        self.within(writer, &logs, || {
            new.iter().for_each(|replica| replica.with(|it| it.admit(producer_id, epoch)));
            Ok(())
        })
    }

    /// Does `work` once `logs` are durably part of the transaction, and while that cannot end.
    pub(super) fn within<T>(
        &self,
        writer: &Writer,
        logs: &[LogId],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // A refusal too is told only once the state that it rests on is durable.
        let enlisted = self.transact(|transactions, turn| {
            Ok(match writer.enlists {
                true => transactions.enlist(&writer.claim, logs, turn),
                false => transactions.check_enlisted(&writer.claim, logs),
            })
        });
        let durable = enlisted?.sync()??.claim(&writer.claim.id);
        self.transactions.peek(|transactions| {
            transactions.check_enlisted(&durable, logs)?;
            work()
        })
    }

    /// `None` if its topic has been deleted.
    fn replica(&self, log: LogId) -> Option<Arc<Replica>> {
        self.topic_by_id(log.topic)?.replica(log.partition).ok().cloned()
    }
}
