//! What is stored for each transactional id, and how a request is checked against it.
//!
//! The metadata identifies two transactions. The *current* one is open, or is the next to open. The
//! *previous* one was ended last, and is remembered so that a producer that lost the reply can ask
//! again and get the same answer. Deciding an outcome makes the current transaction the previous
//! one, so the phases from `Committing` on describe the previous transaction.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_config::units::format_duration;
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::log::TransactionOutcome;

#[derive(Clone, Copy, PartialEq, prost::Message, Serialize, Deserialize)]
pub struct TransactionMetadata {
    #[prost(int64, tag = "1")]
    pub producer_id: i64,
    #[prost(int32, tag = "2")]
    pub(super) epoch: i32,
    /// The number of the current transaction.
    #[prost(uint64, tag = "3")]
    pub number: u64,
    #[prost(enumeration = "Phase", tag = "4")]
    pub phase: i32,
    #[prost(uint32, tag = "5")]
    pub timeout_ms: u32,
    /// When the latest transaction opened, in milliseconds since the Unix epoch.
    #[prost(int64, optional, tag = "6")]
    pub started_at: Option<i64>,
    /// When this record was last written. An id that stays unchanged for long enough is forgotten.
    #[prost(int64, tag = "7")]
    pub(super) changed_at: i64,
    /// The producer id and epoch of the previous transaction, whose number is `number - 1`.
    #[prost(int64, tag = "8")]
    pub(super) previous_producer_id: i64,
    #[prost(int32, tag = "9")]
    pub(super) previous_epoch: i32,
    /// Who ended the previous transaction.
    #[prost(enumeration = "Cause", tag = "10")]
    pub(super) cause: i32,
    /// Whether the producer of the open transaction has been fenced. If so, it can only be aborted.
    #[prost(bool, tag = "11")]
    pub(super) is_fenced: bool,
}

/// The state of a transaction. In Kafka's terms these are Empty, Ongoing, PrepareCommit,
/// PrepareAbort, CompleteCommit and CompleteAbort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Idle = 0,
    Open = 1,
    Committing = 2,
    Aborting = 3,
    Committed = 4,
    Aborted = 5,
}

/// Who ended a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Cause {
    /// Another producer took over the id. Every request of the old producer is refused from then
    /// on.
    Successor = 0,
    Producer = 1,
    Timeout = 2,
    Operator = 3,
}

/// How a request identifies the transaction that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionRef {
    pub id: String,
    pub producer_id: i64,
    pub epoch: i16,
    /// The transaction's number, or `None` from a Kafka client, whose protocol has no such field.
    pub number: Option<u64>,
}

/// Which of an id's two known transactions a request refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhichTransaction {
    Current,
    /// The transaction that was ended last. A request may refer to it only until the next one
    /// opens.
    Previous,
}

impl Phase {
    /// Whether the decision was to commit, or `None` if nothing has been decided.
    pub fn commits(self) -> Option<bool> {
        match self {
            Phase::Idle | Phase::Open => None,
            Phase::Committing | Phase::Committed => Some(true),
            Phase::Aborting | Phase::Aborted => Some(false),
        }
    }

    /// Whether the outcome is decided, but not every marker is known to be durable.
    pub fn is_ending(self) -> bool {
        matches!(self, Phase::Committing | Phase::Aborting)
    }
}

impl TransactionMetadata {
    pub fn epoch(&self) -> i16 {
        self.epoch as i16
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    /// The number of the transaction that the phase describes: the previous one if the phase is a
    /// decision, and otherwise the current one.
    pub fn latest_number(&self) -> u64 {
        self.number - u64::from(self.phase().commits().is_some())
    }

    /// The producer id of the transaction that the phase describes.
    pub fn latest_producer_id(&self) -> i64 {
        self.outcome().map_or(self.producer_id, |outcome| outcome.producer_id)
    }

    /// The producer epoch of the previous transaction, which is the one that was decided.
    pub fn previous_epoch(&self) -> i16 {
        self.previous_epoch as i16
    }

    /// Whether the current transaction has the same producer id and epoch as the previous one. That
    /// is the case for Kafka clients from before KIP-890.
    pub fn keeps_epoch(&self) -> bool {
        (self.producer_id, self.epoch) == (self.previous_producer_id, self.previous_epoch)
    }

    /// What the transaction's markers say, or `None` if its outcome is not decided.
    pub fn outcome(&self) -> Option<TransactionOutcome> {
        let producer_id = self.previous_producer_id;
        // A marker carries the current epoch, which fences any older one. If the id has moved to a
        // new producer id, the highest epoch fences the old producer id for good.
        let epoch = if producer_id == self.producer_id { self.epoch() } else { i16::MAX };
        Some(TransactionOutcome { producer_id, epoch, commits: self.phase().commits()? })
    }

    /// The reference that the id's producer must send with requests for the current transaction.
    pub fn to_ref(&self, id: &str) -> TransactionRef {
        let (producer_id, epoch, number) = (self.producer_id, self.epoch(), Some(self.number));
        TransactionRef { id: id.to_owned(), producer_id, epoch, number }
    }

    /// Finds which transaction `txn_ref` refers to. Fails if its producer has been fenced or is
    /// unknown.
    pub(super) fn check(&self, txn_ref: &TransactionRef) -> Result<WhichTransaction> {
        let is = |producer_id, epoch, number| {
            (txn_ref.producer_id, i32::from(txn_ref.epoch)) == (producer_id, epoch)
                && txn_ref.number.is_none_or(|given| given == number)
        };
        if is(self.producer_id, self.epoch, self.number) && !self.is_fenced {
            return Ok(WhichTransaction::Current);
        }
        let may_refer_to_previous = self.cause() != Cause::Successor && self.phase() != Phase::Open;
        if may_refer_to_previous
            && is(self.previous_producer_id, self.previous_epoch, self.number - 1)
        {
            return Ok(WhichTransaction::Previous);
        }
        let is_known = [self.producer_id, self.previous_producer_id].contains(&txn_ref.producer_id);
        Err(if is_known { txn_ref.fenced() } else { txn_ref.unknown() })
    }

    /// The error for a request that tries to go on with the previous transaction.
    pub(super) fn ended(&self, txn_ref: &TransactionRef) -> Error {
        let how = match (self.phase().commits(), self.cause()) {
            (Some(false), Cause::Timeout) => {
                format!(", because it was open for over {}", format_duration(self.timeout()))
            }
            (Some(false), Cause::Operator) => " by an operator".to_owned(),
            (Some(false), _) => String::new(),
            _ => return txn_ref.fenced(),
        };
        ErrorKind::TransactionAborted
            .because(format!("the transaction of {:?} was aborted{how}", txn_ref.id))
    }
}

impl TransactionRef {
    pub(super) fn fenced(&self) -> Error {
        ErrorKind::ProducerFenced.because(format!(
            "transactional id {:?} has moved on: another producer has taken it, this transaction \
             is long over, or the broker's data was repaired or restored; give each running copy its own id",
            self.id
        ))
    }

    pub(super) fn unknown(&self) -> Error {
        ErrorKind::UnknownProducer.because(format!(
            "producer {} does not hold transactional id {:?}: another has taken it, or it was \
             unused for transactions.id_ttl; start a new producer",
            self.producer_id, self.id
        ))
    }
}
