//! The coordinator's decisions. Each looks at the state, and puts its records in the context.

use std::ops::Bound;
use std::time::Duration;

use tidelog_config::Settings;
use tidelog_config::units::format_duration;
use tidelog_protocol::{Error, ErrorKind, Offset, Result, Timestamp};

use super::metadata::Named;
use super::{
    Cause, LogNote, Phase, Transaction, TransactionMetadata, TransactionRef, Transactions,
    check_id, log_key, metadata_key,
};
use crate::catalog::check_id_copies;
use crate::state::Changes;
use tidelog_storage::log::LogId;

/// The last epoch is kept for the markers of a producer id that has used up the others.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// A step that goes through every id stops once it has written this many bytes of ids.
const MAX_STEP_BYTES: usize = 1 << 20;
/// Each id that is fenced takes a producer id, and one step has to fit in one block of those.
const MAX_FENCED_IN_STEP: usize = 500;

/// What one step of the coordinator goes by, and where its results go.
pub struct Context<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    /// The leader epoch of the coordinator's log, which its requests to partitions carry.
    pub coordinator_epoch: u64,
    pub new_producer_id: &'a dyn Fn() -> Result<i64>,
    pub changes: &'a mut Changes,
}

/// How a client ends its transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Native,
    /// KIP-890. Like the native one, but an empty transaction cannot be committed.
    Kafka,
    /// The epoch stays, so nothing tells a late call from one for the next transaction.
    OldKafka,
}

impl Context<'_> {
    fn store(&mut self, id: &str, metadata: TransactionMetadata) -> TransactionMetadata {
        let metadata = TransactionMetadata { changed_at: self.now.0, ..metadata };
        self.changes.put(&metadata_key(id), &metadata);
        metadata
    }

    /// Stores, with a decision to commit, where one of the transaction's logs ends. If damage takes
    /// the id's later records, that tells this transaction's writes from those of a later one.
    pub fn note_end(&mut self, id: &str, log: LogId, end: Offset) {
        self.changes.put(&log_key(id, log), &LogNote { end: Some(end.0) });
    }

    /// Ends the present transaction in `phase`. With `fence`, its epoch is of no more use.
    fn advance(
        &mut self,
        id: &str,
        old: TransactionMetadata,
        phase: Phase,
        cause: Cause,
        fence: bool,
    ) -> Result<TransactionMetadata> {
        let (producer_id, epoch) = match old.epoch() {
            _ if old.is_fenced => ((self.new_producer_id)()?, 0),
            _ if !fence => (old.producer_id, old.epoch),
            LAST_EPOCH.. => ((self.new_producer_id)()?, 0),
            _ => (old.producer_id, old.epoch + 1),
        };
        let metadata = TransactionMetadata {
            producer_id,
            epoch,
            number: old.number + 1,
            phase: phase.into(),
            started_at: old.started_at.filter(|_| old.phase() == Phase::Open),
            earlier_producer_id: old.producer_id,
            earlier_epoch: old.epoch,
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
    /// Gives the id to a new producer, or a new epoch to the one who shows its `own` claim.
    pub fn acquire(
        &self,
        id: &str,
        timeout: Duration,
        own: Option<&TransactionRef>,
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        check_id(id)?;
        let timeout_ms = context.check_timeout(timeout)?;
        // A repair can leave the notes of its logs without a metadata.
        let Some(&Transaction { metadata, .. }) =
            self.get(id).filter(|it| it.metadata != TransactionMetadata::default())
        else {
            self.check_room(id, context.settings.limits.transactional_ids)?;
            // No number of an id's can pass the log's version, so none is ever used again.
            let (producer_id, number) = ((context.new_producer_id)()?, context.changes.version());
            let first = TransactionMetadata {
                producer_id,
                number,
                timeout_ms,
                earlier_producer_id: producer_id,
                ..TransactionMetadata::default()
            };
            return Ok(context.store(id, first));
        };
        let cause =
            match own.map(|own| metadata.check(own).map_err(|_| own.fenced())).transpose()? {
                Some(Named::Earlier) => return Ok(metadata),
                Some(Named::Present) => Cause::Producer,
                None => Cause::Successor,
            };
        let phase = match metadata.phase() {
            Phase::Committing | Phase::Aborting => return Err(pending(id)),
            Phase::Open => Phase::Aborting,
            _ => Phase::Idle,
        };
        context.advance(id, TransactionMetadata { timeout_ms, ..metadata }, phase, cause, true)
    }

    fn check_room(&self, id: &str, limit: usize) -> Result<()> {
        if self.all.len() < limit {
            return Ok(());
        }
        Err(ErrorKind::LimitReached.because(format!(
            "cannot add transactional id {id:?}: limits.transactional_ids is {limit}; use the same \
             ids again, or shorten transactions.id_ttl"
        )))
    }

    fn claimed(&self, claim: &TransactionRef) -> Result<(&Transaction, Named)> {
        check_id(&claim.id)?;
        let transaction = self.get(&claim.id).ok_or_else(|| claim.unknown())?;
        Ok((transaction, transaction.metadata.check(claim)?))
    }

    /// The claim's transaction, if it is open or may open.
    fn writable(&self, claim: &TransactionRef) -> Result<&Transaction> {
        match self.claimed(claim)? {
            (ended, Named::Earlier) => Err(ended.metadata.ended(claim)),
            (last, _) if last.metadata.phase().is_ending() => Err(pending(&claim.id)),
            (transaction, _) => Ok(transaction),
        }
    }

    /// Makes `logs` part of the transaction, and opens it if need be.
    pub fn enlist(
        &self,
        claim: &TransactionRef,
        logs: &[LogId],
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        let Transaction { metadata, logs: known, .. } = self.writable(claim)?;
        let new = logs.iter().filter(|log| !known.contains(log));
        check_id_copies("a transactional id", &claim.id, known.len() + new.clone().count())?;
        for log in new {
            context.changes.put(&log_key(&claim.id, *log), &LogNote::default());
        }
        if metadata.phase() == Phase::Open {
            return Ok(*metadata);
        }
        let opened = TransactionMetadata {
            phase: Phase::Open.into(),
            started_at: Some(context.now.0),
            ..*metadata
        };
        Ok(context.store(&claim.id, opened))
    }

    /// Checks that the transaction is open, and that `logs` are part of it.
    pub fn check_enlisted(
        &self,
        claim: &TransactionRef,
        logs: &[LogId],
    ) -> Result<TransactionMetadata> {
        let Transaction { metadata, logs: known, .. } = self.writable(claim)?;
        if metadata.phase() == Phase::Open && logs.iter().all(|log| known.contains(log)) {
            return Ok(*metadata);
        }
        Err(ErrorKind::WrongTransactionState.because(format!(
            "the write is outside the transaction of {:?}: that has ended, or was not told of it",
            claim.id
        )))
    }

    /// Decides the transaction's outcome, or repeats what was decided.
    pub fn end(
        &self,
        claim: &TransactionRef,
        commits: bool,
        dialect: Dialect,
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        let (&Transaction { metadata, .. }, named) = self.claimed(claim)?;
        let (id, is_old) = (&claim.id, dialect == Dialect::OldKafka);
        let wrong = |why| {
            let verb = if commits { "commit" } else { "abort" };
            let message = format!("cannot {verb} the transaction of {id:?}: {why}");
            Err(ErrorKind::WrongTransactionState.because(message))
        };
        let phase = match (named, metadata.phase()) {
            (Named::Present, Phase::Open) if commits => Phase::Committing,
            (Named::Present, Phase::Open) => Phase::Aborting,
            (Named::Earlier, _) if is_old => return Err(claim.fenced()),
            (named, phase) if is_old || named == Named::Earlier => {
                return match phase.commits() {
                    Some(decided) if decided == commits => Ok(metadata),
                    Some(false) => Err(metadata.ended(claim)),
                    Some(true) => wrong("it has been committed"),
                    None => wrong("it never opened"),
                };
            }
            (_, Phase::Committing | Phase::Aborting) => return Err(pending(id)),
            _ if !commits => Phase::Aborted,
            _ if dialect == Dialect::Native => Phase::Committed,
            _ => return wrong("it never opened"),
        };
        context.advance(id, metadata, phase, Cause::Producer, !is_old)
    }

    /// Aborts the transaction that was `seen` to be open, if it still is.
    pub fn abort(
        &self,
        id: &str,
        seen: &TransactionMetadata,
        cause: Cause,
        context: &mut Context,
    ) -> Result<TransactionMetadata> {
        match self.still(id, seen).filter(|it| it.metadata.phase() == Phase::Open) {
            Some(open) => context.advance(id, open.metadata, Phase::Aborting, cause, true),
            None => Err(ErrorKind::WrongTransactionState
                .because(format!("transactional id {id:?} has no transaction open"))),
        }
    }

    /// Takes note that every marker of the outcome that was `seen` is durable.
    pub fn complete(&self, id: &str, seen: &TransactionMetadata, context: &mut Context) {
        let Some(Transaction { metadata, logs, .. }) = self.still(id, seen) else { return };
        let phase = match metadata.phase() {
            Phase::Committing => Phase::Committed,
            Phase::Aborting => Phase::Aborted,
            other => unreachable!("a transaction that is {other:?} has no markers"),
        };
        logs.iter().for_each(|log| context.changes.delete(&log_key(id, *log)));
        context.store(id, TransactionMetadata { phase: phase.into(), ..*metadata });
    }

    /// Forgets the id, if the claim still holds it.
    pub fn release(&self, claim: &TransactionRef, context: &mut Context) -> Result<()> {
        match self.claimed(claim).map(|(it, _)| it.metadata.phase()) {
            Err(_) => check_id(&claim.id),
            Ok(Phase::Open) => Err(ErrorKind::WrongTransactionState.because(format!(
                "cannot release transactional id {:?}: it has a transaction open",
                claim.id
            ))),
            Ok(Phase::Committing | Phase::Aborting) => Err(pending(&claim.id)),
            Ok(_) => {
                context.changes.delete(&metadata_key(&claim.id));
                Ok(())
            }
        }
    }

    /// Forgets ids that have been unused for too long by `expiry_time`.
    pub fn forget_unused(&self, expiry_time: Timestamp, context: &mut Context) {
        let cutoff = expiry_time.minus(context.settings.transactions.id_ttl);
        let unused = self
            .iter()
            .filter(|(id, it)| it.metadata.changed_at <= cutoff.0 && !self.active.contains(*id));
        one_step_of(unused).for_each(|(id, _)| context.changes.delete(&metadata_key(id)));
    }

    /// Takes some of the ids that follow `after` from their holders, and returns the last of those
    /// ids, unless there are none. What they have open is aborted now if it `aborts`, or else later.
    ///
    /// This is for a log that has lost records. The epochs and numbers in those would be given out
    /// again, and a delayed call from before the loss could then end a later transaction. So each
    /// id goes on under a new producer id.
    pub fn fence_after(
        &self,
        after: &str,
        aborts: bool,
        context: &mut Context,
    ) -> Result<Option<String>> {
        let following = self.all.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let held = following.filter(|(_, it)| it.metadata != TransactionMetadata::default());
        let mut last = None;
        for (id, &Transaction { metadata, .. }) in one_step_of(held).take(MAX_FENCED_IN_STEP) {
            let fenced = TransactionMetadata { is_fenced: true, ..metadata };
            match metadata.phase() {
                Phase::Open if aborts => {
                    context.advance(id, fenced, Phase::Aborting, Cause::Successor, true)?
                }
                Phase::Open => context.store(id, fenced),
                // A decision that was made stands, and is still told to whoever asks for it again.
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

/// As many of these as one step may write records for.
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
