//! Transactions. Using an id needs `write` on it, and aborting another's transaction needs `admin`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tidelog_coordinator::transaction::{
    Cause, Context, TransactionMetadata, TransactionRef, Transactions as State, TxnProtocol,
};
use tidelog_protocol::{Resource, Result, Right};
use tidelog_storage::log::LogId;

use super::Access;
use crate::transactions::{TransactionStatus, Transactions, TxnProducer};

/// The right to act in one transaction.
pub struct TransactionHandle<'a> {
    access: &'a Access,
    txn_ref: &'a TransactionRef,
}

impl TransactionHandle<'_> {
    fn service(&self) -> &Transactions {
        &self.access.broker().transactions
    }

    /// Makes `logs` part of the transaction, and opens it if it is not open yet.
    pub async fn add_partitions(&self, logs: &[LogId]) -> Result<TransactionMetadata> {
        self.access.require_on_logs(Right::Write, logs)?;
        let added =
            self.service().step(|state, context| state.add_partitions(self.txn_ref, logs, context));
        self.access.screen(added.await.committed().await)
    }

    /// Commits or aborts the transaction, and returns what the producer needs for its next one.
    pub async fn end(&self, commits: bool, protocol: TxnProtocol) -> Result<TransactionMetadata> {
        let (service, txn_ref) = (self.service(), self.txn_ref);
        let abort = |it: &State, context: &mut Context| it.end(txn_ref, false, protocol, context);
        self.access.screen(match commits {
            true => service.commit(txn_ref, protocol).await,
            false => service.step_that_may_abort(&txn_ref.id, abort).await,
        })
    }

    /// Gives up the transactional id, if the producer still has it.
    pub async fn release(&self) -> Result<()> {
        let released = self.service().step(|state, context| state.release(self.txn_ref, context));
        self.access.screen(released.await.committed().await)
    }
}

impl Access {
    pub fn transaction<'a>(&'a self, txn_ref: &'a TransactionRef) -> Result<TransactionHandle<'a>> {
        self.require(Right::Write, Resource::Transaction, &txn_ref.id)?;
        Ok(TransactionHandle { access: self, txn_ref })
    }

    /// Takes a transactional id, which fences its last producer and aborts what that left open. A
    /// producer that has the id already gets a new epoch by showing its `own` transaction.
    pub async fn acquire_id(
        &self,
        id: &str,
        timeout: Duration,
        own: Option<&TransactionRef>,
    ) -> Result<TransactionMetadata> {
        self.require(Right::Write, Resource::Transaction, id)?;
        let service = &self.broker().transactions;
        let acquired =
            service.step_that_may_abort(id, |it, context| it.acquire(id, timeout, own, context));
        self.screen(acquired.await)
    }

    /// Adds the partitions of several appends to their transaction with one commit. Each append would
    /// otherwise add its own, with a commit each.
    pub async fn admit(&self, producer: &TxnProducer, logs: BTreeSet<LogId>) -> Result<()> {
        self.transaction(&producer.txn_ref)?;
        self.require_on_logs(Right::Write, &logs)?;
        self.screen(self.broker().transactions.admit(producer, logs).await)
    }

    /// Aborts the transaction that was `seen` to be open, as an operator.
    pub async fn abort_transaction(&self, id: &str, seen: &TransactionMetadata) -> Result<()> {
        self.require(Right::Admin, Resource::Transaction, id)?;
        let aborted = self.broker().transactions.abort(id, seen, Cause::Operator).await;
        self.audited("txn.abort", json!({ "id": id, "number": seen.number }), aborted)
    }

    /// Aborts whichever transaction the id has open, and returns it as it was.
    pub async fn abort_open_transaction(&self, id: &str) -> Result<TransactionStatus> {
        self.require(Right::Admin, Resource::Transaction, id)?;
        let status = self.describe_transaction(id).await?;
        self.abort_transaction(id, &status.metadata).await.map(|()| status)
    }

    /// The open or ending transaction that writes as this producer. Only an admin may ask, since a
    /// producer id says nothing of whose it is.
    pub async fn transaction_of(
        &self,
        producer_id: i64,
    ) -> Result<Option<(String, TransactionMetadata)>> {
        self.require_admin()?;
        let mut active = self.active_transactions().await.into_iter();
        Ok(active.find(|(_, it)| it.latest_producer_id() == producer_id))
    }

    /// The open and ending transactions that the caller may see. There are none to show while the
    /// coordinator is out of service.
    pub(super) async fn active_transactions(&self) -> Vec<(String, TransactionMetadata)> {
        let mut active = self.broker().transactions.list_active().await.unwrap_or_default();
        active.retain(|(id, _)| self.sees(Resource::Transaction, id));
        active
    }

    pub async fn list_transactions(&self) -> Result<Vec<(String, TransactionMetadata)>> {
        self.screen(self.check_login())?;
        let mut all = self.screen(self.broker().transactions.list().await)?;
        all.retain(|(id, _)| self.sees(Resource::Transaction, id));
        Ok(all)
    }

    pub async fn describe_transaction(&self, id: &str) -> Result<TransactionStatus> {
        self.require(Right::Describe, Resource::Transaction, id)?;
        let mut status = self.screen(self.broker().transactions.describe(id).await)?;
        status.partitions.retain(|(topic, _)| self.sees_topic(topic));
        status.bookmarks.retain(|(group, _)| self.sees(Resource::Group, group));
        status.bookmarks.retain(|(_, it)| self.sees_topic(&it.topic));
        Ok(status)
    }
}
