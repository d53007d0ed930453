//! The coordinator's operations, each of which is one *step*.
//!
//! A step reads the state, and writes the records that would change it into [`Context::changes`].
//! The broker appends those records as one batch and applies them. A step that returns an error has
//! no effect.

use std::ops::Bound;
use std::time::Duration;

use tidelog_config::Settings;
use tidelog_config::units::format_duration;
use tidelog_protocol::{Error, ErrorKind, Offset, Result, Timestamp};
use tidelog_storage::log::LogId;

use super::metadata::WhichTransaction;
use super::{
    Cause, ParticipantRecord, Phase, Transaction, TransactionMetadata, TransactionRef,
    Transactions, check_id, metadata_key, participant_key,
};
use crate::catalog::{MAX_ID_LEN, PRODUCER_ID_BLOCK, check_id_copies};
use crate::state::Changes;

/// The highest epoch that a producer is given. The one above it is reserved for the markers that
/// end the last transaction of a producer id.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// The most bytes of ids that one step writes when it works through all ids.
const MAX_STEP_BYTES: usize = 1 << 20;
/// The most ids that one step fences. Each takes a new producer id, and a step cannot use more than
/// one block of those.
const MAX_FENCED_IN_STEP: usize = 500;

const _: () = assert!(MAX_FENCED_IN_STEP as i64 <= PRODUCER_ID_BLOCK);
const _: () = assert!(MAX_ID_LEN <= MAX_STEP_BYTES, "every step must get past at least one id");

/// The inputs of one step, and the place for the records that it writes.
pub struct Context<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    /// The leader epoch of the coordinator's log, which its requests to partitions carry.
    pub coordinator_epoch: u64,
    pub new_producer_id: &'a dyn Fn() -> Result<i64>,
    pub changes: &'a mut Changes,
}

/// The protocol by which a client ends its transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnProtocol {
    /// Tidelog's own protocol. Ending a transaction bumps the epoch, and an empty one can be
    /// committed.
    Native,
    /// Kafka's protocol since KIP-890. Ending a transaction bumps the epoch, but an empty one
    /// cannot be committed.
    Kafka,
    /// Kafka's protocol before KIP-890. The epoch stays the same, so a delayed request cannot be
    /// told from a request for the next transaction.
    OldKafka,
}

impl Context<'_> {
    fn store(&mut self, id: &str, metadata: TransactionMetadata) -> TransactionMetadata {
        let metadata = TransactionMetadata { changed_at: self.now.0, ..metadata };
        self.changes.put(&metadata_key(id), &metadata);
        metadata
    }

    /// Stores the log end offset of one of the transaction's logs, together with the decision to
    /// commit. If damage destroys the id's later records, the offset keeps this decision from also
    /// committing the writes of a later transaction.
    pub fn record_end_offset(&mut self, id: &str, log: LogId, end: Offset) {
        self.changes.put(&participant_key(id, log), &ParticipantRecord { end: Some(end.0) });
    }

    /// Makes the current transaction the previous one, and stores `phase` for it. With
    /// `bump_epoch`, the next transaction gets a new epoch, or a new producer id if the epochs have
    /// run out.
    fn end_current(
        &mut self,
        id: &str,
        old: TransactionMetadata,
        phase: Phase,
        cause: Cause,
        bump_epoch: bool,
    ) -> Result<TransactionMetadata> {
        assert!(!old.phase().is_ending(), "a decision stands until all of its markers are durable");
        assert!(
            phase.is_ending() == (old.phase() == Phase::Open),
            "a transaction needs markers if and only if it was open"
        );
        assert!(!old.is_fenced || phase == Phase::Aborting, "a fenced transaction cannot commit");
        let (producer_id, epoch) = match old.epoch() {
            _ if old.is_fenced => ((self.new_producer_id)()?, 0),
            _ if !bump_epoch => (old.producer_id, old.epoch),
            LAST_EPOCH.. => ((self.new_producer_id)()?, 0),
            _ => (old.producer_id, old.epoch + 1),
        };
        let metadata = TransactionMetadata {
            producer_id,
            epoch,
            number: old.number + 1,
            phase: phase.into(),
            started_at: old.started_at.filter(|_| old.phase() == Phase::Open),
            previous_producer_id: old.producer_id,
            previous_epoch: old.epoch,
            cause: if old.is_fenced { Cause::Successor } else { cause }.into(),
            is_fenced: false,
            ..old
        };
        Ok(self.store(id, metadata))
    }

    fn check_timeout(&self, timeout: Duration) -> Result<u32> {
        let max = self.settings.transactions.max_timeout;
        if (Duration::from_millis(1)..=max).contains(&timeout) {
            return Ok(timeout.as_millis() as u32);
        }
        Err(ErrorKind::InvalidSetting.because(format!(
            "a transaction's timeout must be from 1ms to transactions.max_timeout, which is {}, \
             not {}",
            format_duration(max),
            format_duration(timeout)
        )))
    }
}

impl Transactions {
    /// Handles Kafka's InitProducerId. It gives the id to a new producer, which fences the old one.
    /// A producer that sends its `own` reference keeps the id, and gets a new epoch. Either way, an
    /// open transaction is aborted.
    pub fn acquire(
        &self,
        id: &str,
        timeout: Duration,
        own: Option<&TransactionRef>,
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        check_id(id)?;
        let timeout_ms = context.check_timeout(timeout)?;
        // After a repair, an id may have participant records but no metadata. It then counts as
        // new.
        let Some(&Transaction { metadata, .. }) =
            self.get(id).filter(|it| it.metadata != TransactionMetadata::default())
        else {
            self.check_id_limit(id, context.settings.limits.transactional_ids)?;
            // Each increase of an id's number writes a record, so no number exceeds the log's
            // version. Starting from that version therefore never reuses a number, even if the id
            // was forgotten.
            let (producer_id, number) = ((context.new_producer_id)()?, context.changes.version());
            let first = TransactionMetadata {
                producer_id,
                number,
                timeout_ms,
                previous_producer_id: producer_id,
                ..TransactionMetadata::default()
            };
            return Ok(context.store(id, first));
        };
        let which = own.map(|own| metadata.check(own).map_err(|_| own.fenced()));
        let cause = match which.transpose()? {
            Some(WhichTransaction::Previous) => return Ok(metadata),
            Some(WhichTransaction::Current) => Cause::Producer,
            None => Cause::Successor,
        };
        let phase = match metadata.phase() {
            Phase::Committing | Phase::Aborting => return Err(pending(id)),
            Phase::Open => Phase::Aborting,
            _ => Phase::Idle,
        };
        context.end_current(id, TransactionMetadata { timeout_ms, ..metadata }, phase, cause, true)
    }

    fn check_id_limit(&self, id: &str, limit: usize) -> Result<()> {
        if self.all.len() < limit {
            return Ok(());
        }
        Err(ErrorKind::LimitReached.because(format!(
            "cannot add transactional id {id:?}: limits.transactional_ids is {limit}; use the same \
             ids again, or shorten transactions.id_ttl"
        )))
    }

    fn resolve(&self, txn_ref: &TransactionRef) -> Result<(&Transaction, WhichTransaction)> {
        check_id(&txn_ref.id)?;
        let transaction = self.get(&txn_ref.id).ok_or_else(|| txn_ref.unknown())?;
        Ok((transaction, transaction.metadata.check(txn_ref)?))
    }

    /// Returns the transaction that `txn_ref` refers to, if it is open or may be opened.
    fn writable(&self, txn_ref: &TransactionRef) -> Result<&Transaction> {
        match self.resolve(txn_ref)? {
            (ended, WhichTransaction::Previous) => Err(ended.metadata.ended(txn_ref)),
            (last, _) if last.metadata.phase().is_ending() => Err(pending(&txn_ref.id)),
            (transaction, _) => Ok(transaction),
        }
    }

    /// Adds `logs` to the transaction, as Kafka's AddPartitionsToTxn does, and opens it if
    /// necessary.
    pub fn add_partitions(
        &self,
        txn_ref: &TransactionRef,
        logs: &[LogId],
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        let Transaction { metadata, logs: known, .. } = self.writable(txn_ref)?;
        let new = logs.iter().filter(|log| !known.contains(log));
        check_id_copies("a transactional id", &txn_ref.id, known.len() + new.clone().count())?;
        for log in new {
            context.changes.put(&participant_key(&txn_ref.id, *log), &ParticipantRecord::default());
        }
        if metadata.phase() == Phase::Open {
            return Ok(*metadata);
        }
        let (phase, started_at) = (Phase::Open.into(), Some(context.now.0));
        Ok(context.store(&txn_ref.id, TransactionMetadata { phase, started_at, ..*metadata }))
    }

    /// Checks that the transaction is open, and that `logs` are part of it.
    pub fn check_partitions_added(
        &self,
        txn_ref: &TransactionRef,
        logs: &[LogId],
    ) -> Result<TransactionMetadata> {
        let Transaction { metadata, logs: known, .. } = self.writable(txn_ref)?;
        if metadata.phase() == Phase::Open && logs.iter().all(|log| known.contains(log)) {
            return Ok(*metadata);
        }
        Err(ErrorKind::WrongTransactionState.because(format!(
            "the write is outside the transaction of {:?}: that has ended, or was not told of it",
            txn_ref.id
        )))
    }

    /// Decides the transaction's outcome, as Kafka's EndTxn does. A retry gets the same answer
    /// again.
    pub fn end(
        &self,
        txn_ref: &TransactionRef,
        commits: bool,
        protocol: TxnProtocol,
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        let (&Transaction { metadata, .. }, which) = self.resolve(txn_ref)?;
        let (id, is_old) = (&txn_ref.id, protocol == TxnProtocol::OldKafka);
        let wrong = |why| {
            let verb = if commits { "commit" } else { "abort" };
            let message = format!("cannot {verb} the transaction of {id:?}: {why}");
            Err(ErrorKind::WrongTransactionState.because(message))
        };
        let phase = match (which, metadata.phase()) {
            (WhichTransaction::Current, Phase::Open) if commits => Phase::Committing,
            (WhichTransaction::Current, Phase::Open) => Phase::Aborting,
            (WhichTransaction::Previous, _) if is_old => return Err(txn_ref.fenced()),
            // The request is a retry, or comes from an old client that has no transaction open.
            (which, phase) if is_old || which == WhichTransaction::Previous => {
                return match phase.commits() {
                    Some(decided) if decided == commits => Ok(metadata),
                    Some(false) => Err(metadata.ended(txn_ref)),
                    Some(true) => wrong("it has been committed"),
                    None => wrong("it never opened"),
                };
            }
            (_, Phase::Committing | Phase::Aborting) => return Err(pending(id)),
            // The transaction never opened, so it needs no markers and is complete at once.
            _ if !commits => Phase::Aborted,
            _ if protocol == TxnProtocol::Native => Phase::Committed,
            _ => return wrong("it never opened"),
        };
        context.end_current(id, metadata, phase, Cause::Producer, !is_old)
    }

    /// Aborts the transaction that was `seen` to be open. Fails if it has ended since.
    pub fn abort(
        &self,
        id: &str,
        seen: &TransactionMetadata,
        cause: Cause,
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        match self.unchanged_since(id, seen).filter(|it| it.metadata.phase() == Phase::Open) {
            Some(open) => context.end_current(id, open.metadata, Phase::Aborting, cause, true),
            None => Err(ErrorKind::WrongTransactionState
                .because(format!("transactional id {id:?} has no transaction open"))),
        }
    }

    /// Completes the transaction that was `seen` to be ending. The caller must have made all of its
    /// markers durable. Does nothing if the transaction has been completed since.
    pub fn complete(&self, id: &str, seen: &TransactionMetadata, context: &mut Context) {
        let Some(Transaction { metadata, logs, .. }) = self.unchanged_since(id, seen) else {
            return;
        };
        let phase = match metadata.phase() {
            Phase::Committing => Phase::Committed,
            Phase::Aborting => Phase::Aborted,
            other => unreachable!("a transaction that is {other:?} has no markers"),
        };
        logs.iter().for_each(|log| context.changes.delete(&participant_key(id, *log)));
        context.store(id, TransactionMetadata { phase: phase.into(), ..*metadata });
    }

    /// Forgets the id at its producer's request. Does nothing if that producer no longer owns the
    /// id.
    pub fn release(&self, txn_ref: &TransactionRef, context: &mut Context) -> Result<()> {
        match self.resolve(txn_ref).map(|(it, _)| it.metadata.phase()) {
            Err(_) => check_id(&txn_ref.id),
            Ok(Phase::Open) => Err(ErrorKind::WrongTransactionState.because(format!(
                "cannot release transactional id {:?}: it has a transaction open",
                txn_ref.id
            ))),
            Ok(Phase::Committing | Phase::Aborting) => Err(pending(&txn_ref.id)),
            Ok(_) => {
                context.changes.delete(&metadata_key(&txn_ref.id));
                Ok(())
            }
        }
    }

    /// Forgets as many ids as fit in one step, among those that have been unused for
    /// `transactions.id_ttl` at `expiry_time`.
    pub fn forget_unused(&self, expiry_time: Timestamp, context: &mut Context) {
        let cutoff = expiry_time.minus(context.settings.transactions.id_ttl);
        let unused = self
            .iter()
            .filter(|(id, it)| it.metadata.changed_at <= cutoff.0 && !self.active.contains(*id));
        one_step_of(unused).for_each(|(id, _)| context.changes.delete(&metadata_key(id)));
    }

    /// Fences the producers of as many ids as fit in one step, starting with the first id that
    /// sorts after `after`. Returns the last id that it fenced, from which the next call goes on,
    /// or `None` if no id was left. An open transaction is aborted at once if `aborts` is set, and
    /// otherwise at its timeout.
    ///
    /// The broker does this when the coordinator's log may have lost records. The epochs and
    /// numbers in the lost records would be given out again, and a delayed request from before the
    /// loss could then end a later transaction. To prevent that, each id moves to a new producer
    /// id.
    pub fn fence_after(
        &self,
        after: &str,
        aborts: bool,
        context: &mut Context,
    ) -> Result<Option<String>> {
        let following = self.all.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let known = following.filter(|(_, it)| it.metadata != TransactionMetadata::default());
        let mut last = None;
        for (id, &Transaction { metadata, .. }) in one_step_of(known).take(MAX_FENCED_IN_STEP) {
            let fenced = TransactionMetadata { is_fenced: true, ..metadata };
            match metadata.phase() {
                Phase::Open if aborts => {
                    context.end_current(id, fenced, Phase::Aborting, Cause::Successor, true)?
                }
                Phase::Open => context.store(id, fenced),
                // A decision that was already made stands, and a retry of it still gets the same
                // answer.
                _ => {
                    let producer_id = (context.new_producer_id)()?;
                    context.store(id, TransactionMetadata { producer_id, epoch: 0, ..metadata })
                }
            };
            last = Some(id);
        }
        Ok(last.cloned())
    }
}

/// Takes as many ids from `all` as one step may write records for.
fn one_step_of<'a>(
    all: impl Iterator<Item = (&'a String, &'a Transaction)>,
) -> impl Iterator<Item = (&'a String, &'a Transaction)> {
    let mut bytes = 0;
    all.take_while(move |(id, _)| {
        bytes += id.len();
        bytes <= MAX_STEP_BYTES
    })
}

fn pending(id: &str) -> Error {
    ErrorKind::TransactionPending.because(format!(
        "the last transaction of {id:?} is still being ended; if that lasts, a partition is out of \
         service: see `tidelog status`"
    ))
}
