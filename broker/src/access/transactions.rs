//! Transactions. Using an id needs `write` on it, and aborting another's transaction needs `admin`.

use std::time::Duration;

use serde_json::json;
use tidelog_protocol::{Resource, Result, Right};

use super::Access;
use crate::broker::{PendingCommit, TransactionStatus};
use tidelog_coordinator::transaction::{Cause, Dialect, TransactionMetadata, TransactionRef};
use tidelog_storage::log::LogId;

impl Access {
    pub(super) fn require_claim(&self, claim: &TransactionRef) -> Result<()> {
        self.require(Right::Write, Resource::Transaction, &claim.id)
    }

    pub fn acquire_id(
        &self,
        id: &str,
        timeout: Duration,
        own: Option<&TransactionRef>,
    ) -> Result<TransactionMetadata> {
        self.require(Right::Write, Resource::Transaction, id)?;
        self.screen(self.broker().acquire_id(id, timeout, own))
    }

    pub fn release_id(&self, claim: &TransactionRef) -> Result<PendingCommit<()>> {
        self.require_claim(claim)?;
        self.screen(self.broker().release_id(claim))
    }

    pub fn enlist(
        &self,
        claim: &TransactionRef,
        logs: &[LogId],
    ) -> Result<PendingCommit<TransactionMetadata>> {
        self.require_claim(claim)?;
        self.require_on_logs(Right::Write, logs)?;
        self.screen(self.broker().enlist(claim, logs))
    }

    pub fn end_transaction(
        &self,
        claim: &TransactionRef,
        commits: bool,
        dialect: Dialect,
    ) -> Result<TransactionMetadata> {
        self.require_claim(claim)?;
        self.screen(self.broker().end_transaction(claim, commits, dialect))
    }

    pub fn abort_transaction(&self, id: &str, seen: &TransactionMetadata) -> Result<()> {
        self.require(Right::Admin, Resource::Transaction, id)?;
        let details = json!({ "id": id, "number": seen.number });
        self.change("txn.abort", details, |it| it.abort_transaction(id, seen, Cause::Operator))
    }

    /// Returns the transaction as it was.
    pub fn abort_open_transaction(&self, id: &str) -> Result<TransactionStatus> {
        self.require(Right::Admin, Resource::Transaction, id)?;
        let status = self.describe_transaction(id)?;
        self.abort_transaction(id, &status.holder).map(|()| status)
    }

    /// Only an admin may go by a producer's id, which says nothing of whose it is.
    pub fn transaction_of(
        &self,
        producer_id: i64,
    ) -> Result<Option<(String, TransactionMetadata)>> {
        self.require_admin()?;
        Ok(self.broker().transaction_of(producer_id))
    }

    pub fn list_transactions(&self) -> Result<PendingCommit<Vec<(String, TransactionMetadata)>>> {
        let all =
            self.screen(self.check_login().and_then(|()| self.broker().list_transactions()))?;
        Ok(all.map(|all| {
            all.into_iter().filter(|(id, _)| self.sees(Resource::Transaction, id)).collect()
        }))
    }

    pub fn describe_transaction(&self, id: &str) -> Result<TransactionStatus> {
        self.require(Right::Describe, Resource::Transaction, id)?;
        let mut status = self.screen(self.broker().describe_transaction(id))?;
        status.partitions.retain(|(topic, _)| self.sees_topic(topic));
        status
            .bookmarks
            .retain(|(group, it)| self.sees(Resource::Group, group) && self.sees_topic(&it.topic));
        Ok(status)
    }
}
