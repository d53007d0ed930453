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

use super::storage::Slot;
use super::{Broker, Held, RunningClock};
use crate::log::LogId;
use crate::txn::{Claim, Deadlines, Holder, Transactions, Turn};

/// Who writes in a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Writer {
    pub claim: Claim,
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
    ) -> Result<Held<T>> {
        self.fence_if_requested()?;
        self.store_step(step)
    }

    fn store_step<T>(
        &self,
        step: impl FnOnce(&Transactions, &mut Turn) -> Result<T>,
    ) -> Result<Held<T>> {
        self.transactions.update(|transactions, changes| {
            let (settings, new_producer_id) = (&self.settings, &|| self.new_producer_id());
            step(transactions, &mut Turn { now: self.now(), settings, new_producer_id, changes })
        })
    }

    /// Takes a transactional id. One who holds it already may show its `own` claim.
    pub fn acquire_id(&self, id: &str, timeout: Duration, own: Option<&Claim>) -> Result<Holder> {
        self.conclude(id, |transactions, turn| transactions.acquire(id, timeout, own, turn))
    }

    pub fn release_id(&self, claim: &Claim) -> Result<Held<()>> {
        self.transact(|transactions, turn| transactions.release(claim, turn))
    }

    /// Makes `logs` part of the transaction.
    pub fn enlist(&self, claim: &Claim, logs: &[LogId]) -> Result<Held<Holder>> {
        self.transact(|transactions, turn| transactions.enlist(claim, logs, turn))
    }

    /// Lets these partitions take the writer's batches. It costs one sync for all that are new to
    /// the transaction, and nothing for the others.
    pub fn admit(&self, writer: &Writer, logs: impl IntoIterator<Item = LogId>) -> Result<()> {
        let Claim { producer_id, epoch, .. } = writer.claim;
        let slots = logs.into_iter().filter_map(|log| self.slot(log));
        let new: Vec<_> =
            slots.filter(|slot| !slot.with(|it| it.admits(producer_id, epoch))).collect();
        if new.is_empty() {
            return Ok(());
        }
        let logs: Vec<_> = new.iter().map(|slot| slot.id).collect();
        self.within(writer, &logs, || {
            new.iter().for_each(|slot| slot.with(|it| it.admit(producer_id, epoch)));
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
    fn slot(&self, log: LogId) -> Option<Arc<Slot>> {
        self.topic_by_id(log.topic)?.slot(log.partition).ok().cloned()
    }
}
