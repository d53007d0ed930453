//! What is stored of a transactional id, and how a caller shows that it is the one who holds it.

use std::time::Duration;

use tidelog_config::units::format_duration;
use tidelog_protocol::{Error, ErrorKind, Result};

use tidelog_storage::log::TransactionOutcome;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct TransactionMetadata {
    #[prost(int64, tag = "1")]
    pub producer_id: i64,
    #[prost(int32, tag = "2")]
    pub(super) epoch: i32,
    /// That of the open transaction, or else of the next.
    #[prost(uint64, tag = "3")]
    pub number: u64,
    #[prost(enumeration = "Phase", tag = "4")]
    pub phase: i32,
    #[prost(uint32, tag = "5")]
    pub timeout_ms: u32,
    /// When the latest transaction opened.
    #[prost(int64, optional, tag = "6")]
    pub started_at: Option<i64>,
    #[prost(int64, tag = "7")]
    pub(super) changed_at: i64,
    /// The producer id and epoch that went with the number before.
    #[prost(int64, tag = "8")]
    pub(super) earlier_producer_id: i64,
    #[prost(int32, tag = "9")]
    pub(super) earlier_epoch: i32,
    /// Who ended the transaction with that number.
    #[prost(enumeration = "Cause", tag = "10")]
    pub(super) cause: i32,
    /// Whether the open transaction has been taken from its producer, and can only be aborted.
    #[prost(bool, tag = "11")]
    pub(super) is_fenced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Idle = 0,
    Open = 1,
    Committing = 2,
    Aborting = 3,
    Committed = 4,
    Aborted = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Cause {
    /// Another producer took the id. Its predecessor gets no more answers.
    Successor = 0,
    Producer = 1,
    Timeout = 2,
    Operator = 3,
}

/// The transaction that a caller speaks of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionRef {
    pub id: String,
    pub producer_id: i64,
    pub epoch: i16,
    /// Kafka's clients know none.
    pub number: Option<u64>,
}

/// Which of a metadata's transactions a claim names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Named {
    Present,
    /// The one before, and the present one has not opened.
    Earlier,
}

impl Phase {
    /// Whether the decision was to commit, if there has been one.
    pub fn commits(self) -> Option<bool> {
        match self {
            Phase::Idle | Phase::Open => None,
            Phase::Committing | Phase::Committed => Some(true),
            Phase::Aborting | Phase::Aborted => Some(false),
        }
    }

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

    /// The number of the transaction that the phase speaks of.
    pub fn latest_number(&self) -> u64 {
        self.number - u64::from(self.phase().commits().is_some())
    }

    /// The producer id under which that transaction wrote.
    pub fn writer(&self) -> i64 {
        self.outcome().map_or(self.producer_id, |outcome| outcome.producer_id)
    }

    /// The producer epoch with which the transaction that was decided wrote.
    pub fn writer_epoch(&self) -> i16 {
        self.earlier_epoch as i16
    }

    /// Whether the next transaction has the epoch of the one that was decided, as it has with
    /// Kafka's clients from before KIP-890.
    pub fn keeps_epoch(&self) -> bool {
        (self.producer_id, self.epoch) == (self.earlier_producer_id, self.earlier_epoch)
    }

    /// What its markers say, once it is decided.
    pub fn outcome(&self) -> Option<TransactionOutcome> {
        let producer_id = self.earlier_producer_id;
        let epoch = if producer_id == self.producer_id { self.epoch() } else { i16::MAX };
        Some(TransactionOutcome { producer_id, epoch, commits: self.phase().commits()? })
    }

    /// What the metadata presents for the open or next transaction.
    pub fn claim(&self, id: &str) -> TransactionRef {
        let (producer_id, epoch, number) = (self.producer_id, self.epoch(), Some(self.number));
        TransactionRef { id: id.to_owned(), producer_id, epoch, number }
    }

    pub(super) fn check(&self, claim: &TransactionRef) -> Result<Named> {
        let is = |producer_id, epoch, number| {
            (claim.producer_id, i32::from(claim.epoch)) == (producer_id, epoch)
                && claim.number.is_none_or(|claimed| claimed == number)
        };
        if is(self.producer_id, self.epoch, self.number) && !self.is_fenced {
            return Ok(Named::Present);
        }
        let is_answerable = self.cause() != Cause::Successor && self.phase() != Phase::Open;
        if is_answerable && is(self.earlier_producer_id, self.earlier_epoch, self.number - 1) {
            return Ok(Named::Earlier);
        }
        let is_known = [self.producer_id, self.earlier_producer_id].contains(&claim.producer_id);
        Err(if is_known { claim.fenced() } else { claim.unknown() })
    }

    /// Why nothing more can be done in the transaction that has just ended.
    pub(super) fn ended(&self, claim: &TransactionRef) -> Error {
        let how = match (self.phase().commits(), self.cause()) {
            (Some(false), Cause::Timeout) => {
                format!(", because it was open for over {}", format_duration(self.timeout()))
            }
            (Some(false), Cause::Operator) => " by an operator".to_owned(),
            (Some(false), _) => String::new(),
            _ => return claim.fenced(),
        };
        ErrorKind::TransactionAborted
            .because(format!("the transaction of {:?} was aborted{how}", claim.id))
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
