//! Looking at transactions, and aborting one that is in the way.

use std::time::Duration;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::{Admin, Bookmark, Result, Timestamp, TopicPartition};

/// A transactional id's latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionStatus {
    /// The transactional id.
    pub id: String,
    /// The transaction's number. It rises with each of the id's transactions.
    pub number: u64,
    /// How far it has got.
    pub state: TransactionState,
    /// The producer id that the id's holder writes with now.
    pub producer_id: i64,
    /// Its epoch.
    pub producer_epoch: i32,
    /// How long it may stay open.
    pub timeout: Duration,
    /// When it opened, if it has.
    pub start_time: Option<Timestamp>,
    /// The partitions that wait for its outcome. A list of all ids leaves them out.
    pub partitions: Vec<TopicPartition>,
    /// The bookmarks that wait for its outcome. A list of all ids leaves these out too.
    pub bookmarks: Vec<PendingBookmark>,
}

/// A bookmark that counts once its transaction commits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingBookmark {
    /// The group's name.
    pub group: String,
    /// The bookmark.
    pub bookmark: Bookmark,
}

/// How far a transaction has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionState {
    /// Nothing has been written in it.
    Idle,
    /// It holds committed readers back.
    Open,
    /// It is committed, but some partition has not been told yet.
    Committing,
    /// It is aborted, but some partition has not been told yet.
    Aborting,
    /// It is committed everywhere.
    Committed,
    /// It is aborted everywhere.
    Aborted,
    /// A state that this version does not know.
    Unknown,
}

impl TransactionState {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            TransactionState::Idle => "idle",
            TransactionState::Open => "open",
            TransactionState::Committing => "committing",
            TransactionState::Aborting => "aborting",
            TransactionState::Committed => "committed",
            TransactionState::Aborted => "aborted",
            TransactionState::Unknown => "unknown",
        }
    }

    fn from_wire(state: i32) -> TransactionState {
        match v1::TransactionState::try_from(state) {
            Ok(v1::TransactionState::Idle) => TransactionState::Idle,
            Ok(v1::TransactionState::Open) => TransactionState::Open,
            Ok(v1::TransactionState::Committing) => TransactionState::Committing,
            Ok(v1::TransactionState::Aborting) => TransactionState::Aborting,
            Ok(v1::TransactionState::Committed) => TransactionState::Committed,
            Ok(v1::TransactionState::Aborted) => TransactionState::Aborted,
            Err(_) => TransactionState::Unknown,
        }
    }
}

impl TransactionStatus {
    pub(super) fn from_wire(status: v1::TransactionStatus) -> Result<TransactionStatus> {
        let pending = |v1::PendingBookmark { group, bookmark }| {
            let bookmark = Bookmark::from_wire(required(bookmark, "bookmark")?);
            Ok(PendingBookmark { group, bookmark })
        };
        Ok(TransactionStatus {
            id: status.id,
            number: status.number,
            state: TransactionState::from_wire(status.state),
            producer_id: status.producer_id,
            producer_epoch: status.producer_epoch,
            timeout: Duration::from_millis(status.timeout_ms.into()),
            start_time: status.start_time.map(Timestamp),
            partitions: TopicPartition::from_wire(status.partitions),
            bookmarks: status.bookmarks.into_iter().map(pending).collect::<Result<_>>()?,
        })
    }
}

impl Admin {
    /// Lists the transactional ids, in order.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionStatus>> {
        let request = v1::ListTransactionsRequest {};
        let reply = call!(self.client, Reads, transactions.list_transactions(request)).await?;
        reply.transactions.into_iter().map(TransactionStatus::from_wire).collect()
    }

    /// Returns an id's latest transaction, with the partitions and bookmarks that wait for its
    /// outcome.
    pub async fn describe_transaction(&self, id: &str) -> Result<TransactionStatus> {
        let request = v1::DescribeTransactionRequest { id: id.into() };
        let reply = call!(self.client, Reads, transactions.describe_transaction(request)).await?;
        TransactionStatus::from_wire(required(reply.transaction, "transaction")?)
    }

    /// Aborts an id's open transaction as its timeout would, and returns its status just before.
    pub async fn abort_transaction(&self, id: &str) -> Result<TransactionStatus> {
        let request = v1::AbortTransactionRequest { id: id.into() };
        let reply = call!(self.client, Writes, transactions.abort_transaction(request)).await?;
        TransactionStatus::from_wire(required(reply.transaction, "transaction")?)
    }
}
