//! Deciding a transaction's outcome, and writing its markers.

use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Offset, Result};

use super::Timeouts;
use crate::broker::{Broker, PendingCommit};
use tidelog_coordinator::transaction::{
    Cause, Dialect, Phase, Transaction, TransactionMetadata, TransactionRef, Transactions, Turn,
};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::{LogId, Outcome};

impl Broker {
    /// Returns once the outcome is durable. Readers see it by then, unless a partition is out of
    /// service.
    pub fn end_transaction(
        &self,
        claim: &TransactionRef,
        commits: bool,
        dialect: Dialect,
    ) -> Result<TransactionMetadata> {
        self.conclude(&claim.id, |transactions, turn| {
            transactions.end(claim, commits, dialect, turn)
        })
    }

    /// Aborts the transaction that was `seen` to be open.
    pub fn abort_transaction(
        &self,
        id: &str,
        seen: &TransactionMetadata,
        cause: Cause,
    ) -> Result<()> {
        self.conclude(id, |transactions, turn| transactions.abort(id, seen, cause, turn))?;
        tracing::warn!(id, number = seen.number, ?cause, "aborted a transaction");
        Ok(())
    }

    /// Takes a step that may end the id's open transaction, and carries out the outcome.
    pub(super) fn conclude(
        &self,
        id: &str,
        step: impl Fn(&Transactions, &mut Turn) -> Result<TransactionMetadata>,
    ) -> Result<TransactionMetadata> {
        // A refusal too is told only once the state that it rests on is durable.
        let decide = |unsynced: &mut Vec<Arc<Replica>>| {
            self.transact(|transactions, turn| {
                let holder = step(transactions, turn);
                let open = transactions.get(id).filter(|it| it.holder.phase() == Phase::Open);
                if let (Some(open), Ok(holder)) = (open, &holder)
                    && holder.phase().is_ending()
                {
                    self.fence(open, holder.phase() == Phase::Committing, unsynced)?;
                    if holder.phase() == Phase::Committing {
                        self.note_ends(id, open, holder, turn)?;
                    }
                }
                Ok(holder)
            })
        };
        let mut unsynced = Vec::new();
        let mut decided = decide(&mut unsynced);
        if !unsynced.is_empty() {
            unsynced.drain(..).try_for_each(|replica| replica.sync())?;
            decided = decide(&mut unsynced);
        }
        let holder = decided?.sync()??;
        // The decision stands whatever happens here, and a chore goes on with the rest.
        let _ = self.finish_transaction(id, &holder);
        Ok(holder)
    }

    /// Closes the transaction's partitions to it. A commit fails while any write is `unsynced`,
    /// which happens only to a client that has not waited for its replies.
    fn fence(
        &self,
        open: &Transaction,
        commits: bool,
        unsynced: &mut Vec<Arc<Replica>>,
    ) -> Result<()> {
        let producer_id = open.holder.producer_id;
        let replicas = open.logs.iter().filter_map(|log| self.replica(*log));
        let mut ends: Vec<_> =
            replicas.map(|replica| (replica.with(|it| it.fence(producer_id)), replica)).collect();
        if !commits {
            return Ok(());
        }
        if open.logs.contains(&LogId::BOOKMARKS) {
            let version = self.groups.peek(|groups| Ok(groups.version_to_sync(producer_id)))?;
            ends.push((Offset(version), self.groups.replica().clone()));
        }
        ends.retain(|(end, replica)| replica.watermarks().durable < *end);
        unsynced.extend(ends.into_iter().map(|(_, replica)| replica));
        match unsynced.is_empty() {
            true => Ok(()),
            false => Err(ErrorKind::TransactionPending
                .because("cannot commit a transaction while it is still being written")),
        }
    }

    /// Stores where the transaction's writes end, in each log where no epoch tells them from the
    /// next transaction's.
    fn note_ends(
        &self,
        id: &str,
        open: &Transaction,
        decided: &TransactionMetadata,
        turn: &mut Turn,
    ) -> Result<()> {
        if open.logs.contains(&LogId::BOOKMARKS) {
            let version =
                self.groups.peek(|groups| Ok(groups.version_to_sync(decided.writer())))?;
            turn.note_end(id, LogId::BOOKMARKS, Offset(version));
        }
        if decided.keeps_epoch() {
            for replica in open.logs.iter().filter_map(|log| self.replica(*log)) {
                let marks = replica.watermarks();
                if marks.serving {
                    turn.note_end(id, replica.id, marks.written);
                }
            }
        }
        Ok(())
    }

    /// Marks every log of a transaction that was `decided` durably. One that fails does not keep
    /// the others from being marked. It can be repeated, and by several threads at once.
    fn finish_transaction(&self, id: &str, decided: &TransactionMetadata) -> Result<()> {
        let Some(outcome) = decided.outcome().filter(|_| decided.phase().is_ending()) else {
            return Ok(());
        };
        let logs =
            self.transactions.peek(|all| Ok(all.still(id, decided).map(|it| it.logs.clone())))?;
        let mark = |log| {
            self.transactions.peek(|all| match all.still(id, decided) {
                Some(it) if outcome.commits && self.has_moved_on(log, it)? => {
                    Ok(PendingCommit::free(()))
                }
                Some(_) => self.mark(log, outcome),
                None => Ok(PendingCommit::free(())),
            })
        };
        let marked: Vec<_> = logs.into_iter().flatten().map(mark).collect();
        let synced: Vec<_> = marked.into_iter().map(|held| held?.sync()).collect();
        synced.into_iter().collect::<Result<()>>()?;
        // If this record is lost, the markers are found to be there, and it is written again.
        let completed = self.transact(|transactions, turn| {
            transactions.complete(id, decided, turn);
            Ok(())
        });
        completed.map(drop)
    }

    /// Whether what the producer has open in `log` began after the decision. That means damage has
    /// taken the id's later records, and the transaction is left to be aborted for having none.
    fn has_moved_on(&self, log: LogId, decided: &Transaction) -> Result<bool> {
        let (holder, end) = (&decided.holder, decided.ends.get(&log).copied());
        if log == LogId::BOOKMARKS {
            return self.groups.peek(|groups| {
                let mut pending = groups.pending(holder.writer()).flat_map(|(_, its)| its.values());
                Ok(end.is_some_and(|end| pending.any(|bookmark| bookmark.version > end.0)))
            });
        }
        let Some(replica) = self.replica(log) else { return Ok(false) };
        Ok(replica.with(|partition| {
            let trail = partition.log().ok().and_then(|it| it.producers().get(holder.writer()));
            trail.and_then(|it| Some((it.open_since?, it.epoch))).is_some_and(|(first, epoch)| {
                holder.is_followed_by(epoch) || end.is_some_and(|end| first >= end)
            })
        }))
    }

    pub(super) fn mark(&self, log: LogId, outcome: Outcome) -> Result<PendingCommit<()>> {
        if log == LogId::BOOKMARKS {
            return self.coordinate(|groups, turn| {
                groups.settle(outcome.producer_id, outcome.commits, turn);
                Ok(())
            });
        }
        self.replica(log)
            .map_or(Ok(PendingCommit::free(())), |replica| self.write_marker(&replica, outcome))
    }

    /// Aborts the transactions that have timed out, and finishes those that were cut short.
    pub(in crate::broker) fn tend_transactions(&self) -> Result<()> {
        // The outage was logged when it began, and the status shows it.
        if self.transactions.outage().is_some() {
            return Ok(());
        }
        self.fence_if_requested()?;
        let due = self.transactions.read(|all| {
            let Timeouts { clock, deadlines } = &mut *self.timeouts.lock();
            let overdue = deadlines.overdue(all, clock.read(self.env().clock.elapsed()));
            let ending = all.active().filter(|(_, it)| it.holder.phase().is_ending());
            Ok((overdue, ending.map(|(id, it)| (id.clone(), it.holder)).collect::<Vec<_>>()))
        });
        let (overdue, ending) = due?.sync()?;
        let aborted = overdue.iter().map(|(id, open)| {
            match self.abort_transaction(id, open, Cause::Timeout) {
                // Its producer got there first.
                Err(error) if error.kind() == ErrorKind::WrongTransactionState => Ok(()),
                outcome => outcome,
            }
        });
        let finished = ending.iter().map(|(id, decided)| self.finish_transaction(id, decided));
        aborted.chain(finished).collect::<Vec<_>>().into_iter().collect()
    }

    pub(in crate::broker) fn forget_transactional_ids(&self) -> Result<()> {
        if self.transactions.outage().is_some() {
            return Ok(());
        }
        let forgotten = self.transact(|transactions, turn| {
            transactions.forget_unused(self.expiry_time(), turn);
            Ok(())
        });
        forgotten.map(drop)
    }
}
