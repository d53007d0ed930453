//! The transaction coordinator's state machine. For each transactional id it stores which producer
//! owns the id, the phase of that producer's latest transaction, and the logs that take part in it.
//!
//! ```text
//!          first write             decision                 every marker is durable
//! Idle ─────────────────▶ Open ─────────────▶ Committing ─────────────────────────▶ Committed
//!                          ▲      └─────────▶ Aborting ───────────────────────────▶ Aborted
//!                          └──────────────── the next one's first write ────────────────┘
//! ```
//!
//! | Record's key                                  | Record's value                     |
//! |-----------------------------------------------|------------------------------------|
//! | 1, id                                         | A [`TransactionMetadata`], or null |
//! | 2, topic UUID, partition u32 (big-endian), id | A `ParticipantRecord`, or null     |
//!
//! Beside Kafka's producer id and epoch, each transaction has a *number*, which grows with every
//! transaction of its id. The number lets the coordinator and the partitions recognise a delayed
//! request, so that it cannot affect a later transaction.
//!
//! Nothing here does I/O. The stored phase says what is left to do, so the broker can resume a
//! transaction after a crash at any point.

mod deadlines;
mod metadata;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::log::LogId;

pub use deadlines::Deadlines;
pub use metadata::{Cause, Phase, TransactionMetadata, TransactionRef};
pub use steps::{Context, TxnProtocol};

use crate::catalog::{self, not_found};
use crate::state::{Replay, Unreadable, decode, set};

const KIND_METADATA: u8 = 1;
const KIND_PARTICIPANT: u8 = 2;

/// The state of every transactional id.
#[derive(Default)]
pub struct Transactions {
    all: BTreeMap<String, Transaction>,
    /// The ids whose transaction is open or being ended.
    active: BTreeSet<String>,
}

/// The latest transaction of one transactional id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transaction {
    pub metadata: TransactionMetadata,
    /// The logs that the transaction may have written to. The set is emptied when it completes.
    pub logs: BTreeSet<LogId>,
    /// For some of those logs, the log end offset when the commit was decided. See
    /// [`Context::record_end_offset`].
    pub ends: BTreeMap<LogId, Offset>,
}

/// The record that a log takes part in a transaction. It is deleted when the transaction completes.
#[derive(prost::Message)]
struct ParticipantRecord {
    /// The log's entry in [`Transaction::ends`], if it has one.
    #[prost(uint64, optional, tag = "1")]
    end: Option<u64>,
}

impl Transactions {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.all.iter()
    }

    /// The transactions that are open or being ended.
    pub fn active(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.active.iter().map(|id| (id, &self.all[id]))
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.all.get(id)
    }

    /// Like [`Transactions::get`], but an invalid or unknown id is an error.
    pub fn existing(&self, id: &str) -> Result<&Transaction> {
        check_id(id)?;
        let missing =
            || not_found(ErrorKind::TransactionNotFound, "transactional id", id, self.all.keys());
        self.get(id).ok_or_else(missing)
    }

    /// Returns the id's transaction if it still has the number and the phase that were `seen`.
    pub fn unchanged_since(&self, id: &str, seen: &TransactionMetadata) -> Option<&Transaction> {
        self.get(id)
            .filter(|it| (it.metadata.number, it.metadata.phase) == (seen.number, seen.phase))
    }
}

impl Replay for Transactions {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let (id, log) = parse_key(key).ok_or_else(|| Unreadable::because("an unknown key"))?;
        let Transaction { metadata, logs, ends } = self.all.entry(id.to_owned()).or_default();
        if let Some(log) = log {
            let record = decode::<ParticipantRecord>(value)?;
            if record.is_some() {
                logs.insert(log);
            } else {
                logs.remove(&log);
            }
            set(ends, log, record.and_then(|it| it.end).map(Offset));
        } else {
            *metadata = decode(value)?.unwrap_or_default();
        }
        if matches!(metadata.phase(), Phase::Open | Phase::Committing | Phase::Aborting) {
            self.active.insert(id.to_owned());
        } else {
            self.active.remove(id);
        }
        if *metadata == TransactionMetadata::default() && logs.is_empty() {
            self.all.remove(id);
        }
        Ok(())
    }
}

fn metadata_key(id: &str) -> Vec<u8> {
    [&[KIND_METADATA], id.as_bytes()].concat()
}

fn participant_key(id: &str, log: LogId) -> Vec<u8> {
    [&[KIND_PARTICIPANT][..], &log.to_bytes(), id.as_bytes()].concat()
}

fn parse_key(key: &[u8]) -> Option<(&str, Option<LogId>)> {
    let (&kind, mut rest) = key.split_first()?;
    let log = match kind {
        KIND_METADATA => None,
        KIND_PARTICIPANT => Some(LogId::take_from(&mut rest)?),
        _ => return None,
    };
    Some((str::from_utf8(rest).ok()?, log))
}

fn check_id(id: &str) -> Result<()> {
    catalog::check_id("a transactional id", id)
}
