//! The coordinator's decisions. Each looks at the state, and puts its records in the turn.

use std::ops::Bound;
use std::time::Duration;

use tidelog_config::Settings;
use tidelog_config::units::format_duration;
use tidelog_protocol::{Error, ErrorKind, Offset, Result, Timestamp};

use super::holder::Named;
use super::{
    Cause, LogNote, Phase, Transaction, TransactionMetadata, TransactionRef, Transactions,
    check_id, holder_key, log_key,
};
use crate::catalog::check_id_copies;
use crate::state::Changes;
use tidelog_storage::log::LogId;

/// The last epoch is kept for the markers of a producer id that has used up the others.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// A step that goes through every id stops once it has written this many bytes of ids.
const MAX_STEP_BYTES: usize = 1 << 20;

/// What one step of the coordinator goes by, and where its results go.
pub struct Turn<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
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

impl Turn<'_> {
    fn store(&mut self, id: &str, holder: TransactionMetadata) -> TransactionMetadata {
        let holder = TransactionMetadata { changed_at: self.now.0, ..holder };
        self.changes.put(&holder_key(id), &holder);
        holder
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
        let holder = TransactionMetadata {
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
        Ok(self.store(id, holder))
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
        turn: &mut Turn,
    ) -> Result<TransactionMetadata> {
        check_id(id)?;
        let timeout_ms = turn.check_timeout(timeout)?;
        // A repair can leave the notes of its logs without a holder.
        let Some(&Transaction { holder, .. }) =
            self.get(id).filter(|it| it.holder != TransactionMetadata::default())
        else {
            self.check_room(id, turn.settings.limits.transactional_ids)?;
            // No number of an id's can pass the log's version, so none is ever used again.
            let (producer_id, number) = ((turn.new_producer_id)()?, turn.changes.version());
            let first = TransactionMetadata {
                producer_id,
                number,
                timeout_ms,
                earlier_producer_id: producer_id,
                ..TransactionMetadata::default()
            };
            return Ok(turn.store(id, first));
        };
        let cause = match own.map(|own| holder.check(own).map_err(|_| own.fenced())).transpose()? {
            Some(Named::Earlier) => return Ok(holder),
            Some(Named::Present) => Cause::Producer,
            None => Cause::Successor,
        };
        let phase = match holder.phase() {
            Phase::Committing | Phase::Aborting => return Err(pending(id)),
            Phase::Open => Phase::Aborting,
            _ => Phase::Idle,
        };
        turn.advance(id, TransactionMetadata { timeout_ms, ..holder }, phase, cause, true)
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
        Ok((transaction, transaction.holder.check(claim)?))
    }

    /// The claim's transaction, if it is open or may open.
    fn writable(&self, claim: &TransactionRef) -> Result<&Transaction> {
        match self.claimed(claim)? {
            (ended, Named::Earlier) => Err(ended.holder.ended(claim)),
            (last, _) if last.holder.phase().is_ending() => Err(pending(&claim.id)),
            (transaction, _) => Ok(transaction),
        }
    }

    /// Makes `logs` part of the transaction, and opens it if need be.
    pub fn enlist(
        &self,
        claim: &TransactionRef,
        logs: &[LogId],
        turn: &mut Turn,
    ) -> Result<TransactionMetadata> {
        let Transaction { holder, logs: known, .. } = self.writable(claim)?;
        let new = logs.iter().filter(|log| !known.contains(log));
        check_id_copies("a transactional id", &claim.id, known.len() + new.clone().count())?;
        for log in new {
            turn.changes.put(&log_key(&claim.id, *log), &LogNote::default());
        }
        if holder.phase() == Phase::Open {
            return Ok(*holder);
        }
        let opened = TransactionMetadata {
            phase: Phase::Open.into(),
            started_at: Some(turn.now.0),
            ..*holder
        };
        Ok(turn.store(&claim.id, opened))
    }

    /// Checks that the transaction is open, and that `logs` are part of it.
    pub fn check_enlisted(
        &self,
        claim: &TransactionRef,
        logs: &[LogId],
    ) -> Result<TransactionMetadata> {
        let Transaction { holder, logs: known, .. } = self.writable(claim)?;
        if holder.phase() == Phase::Open && logs.iter().all(|log| known.contains(log)) {
            return Ok(*holder);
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
        turn: &mut Turn,
    ) -> Result<TransactionMetadata> {
        let (&Transaction { holder, .. }, named) = self.claimed(claim)?;
        let (id, is_old) = (&claim.id, dialect == Dialect::OldKafka);
        let wrong = |why| {
            let verb = if commits { "commit" } else { "abort" };
            let message = format!("cannot {verb} the transaction of {id:?}: {why}");
            Err(ErrorKind::WrongTransactionState.because(message))
        };
        let phase = match (named, holder.phase()) {
            (Named::Present, Phase::Open) if commits => Phase::Committing,
            (Named::Present, Phase::Open) => Phase::Aborting,
            (Named::Earlier, _) if is_old => return Err(claim.fenced()),
            (named, phase) if is_old || named == Named::Earlier => {
                return match phase.commits() {
                    Some(decided) if decided == commits => Ok(holder),
                    Some(false) => Err(holder.ended(claim)),
                    Some(true) => wrong("it has been committed"),
                    None => wrong("it never opened"),
                };
            }
            (_, Phase::Committing | Phase::Aborting) => return Err(pending(id)),
            _ if !commits => Phase::Aborted,
            _ if dialect == Dialect::Native => Phase::Committed,
            _ => return wrong("it never opened"),
        };
        turn.advance(id, holder, phase, Cause::Producer, !is_old)
    }

    /// Aborts the transaction that was `seen` to be open, if it still is.
    pub fn abort(
        &self,
        id: &str,
        seen: &TransactionMetadata,
        cause: Cause,
        turn: &mut Turn,
    ) -> Result<TransactionMetadata> {
        match self.still(id, seen).filter(|it| it.holder.phase() == Phase::Open) {
            Some(open) => turn.advance(id, open.holder, Phase::Aborting, cause, true),
            None => Err(ErrorKind::WrongTransactionState
                .because(format!("transactional id {id:?} has no transaction open"))),
        }
    }

    /// Takes note that every marker of the outcome that was `seen` is durable.
    pub fn complete(&self, id: &str, seen: &TransactionMetadata, turn: &mut Turn) {
        let Some(Transaction { holder, logs, .. }) = self.still(id, seen) else { return };
        let phase = match holder.phase() {
            Phase::Committing => Phase::Committed,
            Phase::Aborting => Phase::Aborted,
            other => unreachable!("a transaction that is {other:?} has no markers"),
        };
        logs.iter().for_each(|log| turn.changes.delete(&log_key(id, *log)));
        turn.store(id, TransactionMetadata { phase: phase.into(), ..*holder });
    }

    /// Forgets the id, if the claim still holds it.
    pub fn release(&self, claim: &TransactionRef, turn: &mut Turn) -> Result<()> {
        match self.claimed(claim).map(|(it, _)| it.holder.phase()) {
            Err(_) => check_id(&claim.id),
            Ok(Phase::Open) => Err(ErrorKind::WrongTransactionState.because(format!(
                "cannot release transactional id {:?}: it has a transaction open",
                claim.id
            ))),
            Ok(Phase::Committing | Phase::Aborting) => Err(pending(&claim.id)),
            Ok(_) => {
                turn.changes.delete(&holder_key(&claim.id));
                Ok(())
            }
        }
    }

    /// Forgets ids that have been unused for too long by `expiry_time`.
    pub fn forget_unused(&self, expiry_time: Timestamp, turn: &mut Turn) {
        let cutoff = expiry_time.minus(turn.settings.transactions.id_ttl);
        let unused = self
            .iter()
            .filter(|(id, it)| it.holder.changed_at <= cutoff.0 && !self.active.contains(*id));
        one_step_of(unused).for_each(|(id, _)| turn.changes.delete(&holder_key(id)));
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
        turn: &mut Turn,
    ) -> Result<Option<String>> {
        let following = self.all.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let held = following.filter(|(_, it)| it.holder != TransactionMetadata::default());
        let mut last = None;
        for (id, &Transaction { holder, .. }) in one_step_of(held) {
            let fenced = TransactionMetadata { is_fenced: true, ..holder };
            match holder.phase() {
                Phase::Open if aborts => {
                    turn.advance(id, fenced, Phase::Aborting, Cause::Successor, true)?
                }
                Phase::Open => turn.store(id, fenced),
                // A decision that was made stands, and is still told to whoever asks for it again.
                _ => {
                    let producer_id = (turn.new_producer_id)()?;
                    turn.store(id, TransactionMetadata { producer_id, epoch: 0, ..holder })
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
