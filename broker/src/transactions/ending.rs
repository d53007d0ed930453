//! Deciding a transaction's outcome, and having its markers written.

use std::collections::BTreeMap;

use tidelog_coordinator::transaction::{
    Cause, Context, Phase, TransactionMetadata, TransactionRef, Transactions as State, TxnProtocol,
};
use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::TransactionRequest;

use super::participant::{Bounds, WriteMarker};
use super::routing::{Request, all_answered};
use super::{Timeouts, Transactions};

/// The request for each log of a transaction.
type Requests = BTreeMap<LogId, TransactionRequest>;

/// Where each log of a transaction ended when it was fenced.
type Ends = BTreeMap<LogId, Offset>;

/// What came of an attempt to decide a commit.
enum Attempt {
    Decided(TransactionMetadata),
    /// The transaction's logs have to be fenced first.
    NotFenced(Requests),
}

impl Transactions {
    /// Commits the transaction. Returns once that is committed, and readers see its records by then
    /// unless a partition is out of service.
    pub async fn commit(
        &self,
        txn_ref: &TransactionRef,
        protocol: TxnProtocol,
    ) -> Result<TransactionMetadata> {
        let (mut fenced, mut ends) = (None, Ends::new());
        // The second attempt succeeds, unless a log has been added or recovered meanwhile.
        let decided = loop {
            let attempt = self.step(|state, context| {
                let is_current = state.check_partitions_added(txn_ref, &[]).is_ok();
                match self.requests_if_open(&txn_ref.id, state, context).filter(|_| is_current) {
                    Some(open) if Some(&open) != fenced.as_ref() => Ok(Attempt::NotFenced(open)),
                    open => {
                        let decided = state.end(txn_ref, true, protocol, context)?;
                        if open.is_some() {
                            record_end_offsets(&txn_ref.id, &decided, &ends, context);
                        }
                        Ok(Attempt::Decided(decided))
                    }
                }
            });
            let attempt = attempt.await.wait_only_if(|it| matches!(it, Attempt::Decided(_)));
            match attempt.committed().await? {
                Attempt::Decided(decided) => break decided,
                Attempt::NotFenced(open) => {
                    ends = self.fence_and_wait(&open).await?;
                    fenced = Some(open);
                }
            }
        };
        // The decision stands whatever happens here, and a background task goes on with the rest.
        let _ = self.write_markers(&txn_ref.id, &decided).await;
        Ok(decided)
    }

    fn requests_if_open(&self, id: &str, state: &State, context: &Context) -> Option<Requests> {
        let open = state.get(id).filter(|it| it.metadata.phase() == Phase::Open)?;
        let request =
            |log: &LogId| (*log, self.participants.request(*log, &open.metadata, context));
        Some(open.logs.iter().map(request).collect())
    }

    /// Fences every log of the transaction, and waits until all of its writes are committed. Returns
    /// where each log that is in service ended.
    async fn fence_and_wait(&self, requests: &Requests) -> Result<Ends> {
        let fence = |(&log, &request)| (log, self.participants.send(log, Request::Fence(request)));
        let mut ends = BTreeMap::new();
        for (log, fenced) in Vec::from_iter(requests.iter().map(fence)) {
            // Whatever has become of a write, the transaction has certainly not been committed.
            let end = fenced.await.map_err(|error| match error.kind() {
                ErrorKind::OutcomeUnknown => ErrorKind::Unavailable
                    .because(format!("cannot commit the transaction yet, because {error}")),
                _ => error,
            })?;
            ends.extend(end.map(|end| (log, end)));
        }
        Ok(ends)
    }

    /// Aborts the transaction that was `seen` to be open, for a `cause` other than its producer.
    pub async fn abort(&self, id: &str, seen: &TransactionMetadata, cause: Cause) -> Result<()> {
        self.step_that_may_abort(id, |state, context| state.abort(id, seen, cause, context))
            .await?;
        tracing::warn!(id, number = seen.number, ?cause, "aborted a transaction");
        Ok(())
    }

    /// Takes a step of the coordinator, and carries out the abort that it may have decided.
    pub async fn step_that_may_abort(
        &self,
        id: &str,
        step: impl Fn(&State, &mut Context) -> Result<TransactionMetadata> + Sync,
    ) -> Result<TransactionMetadata> {
        let decision = self.step(|state, context| {
            let decided = step(state, context)?;
            let open = self.requests_if_open(id, state, context);
            Ok((decided, open.filter(|_| decided.phase().is_ending())))
        });
        // An abort need not wait for the transaction's writes, so its logs are fenced only now.
        let decision = decision.await.map(|(decided, aborted)| {
            for (log, request) in aborted.unwrap_or_default() {
                drop(self.participants.send(log, Request::Fence(request)));
            }
            decided
        });
        let decided = decision.committed().await?;
        // As for a commit, a background task goes on with whatever fails here.
        let _ = self.write_markers(id, &decided).await;
        Ok(decided)
    }

    /// Has a marker written in every log of a transaction whose outcome is committed, and then records
    /// that it is complete. A log that fails does not keep the others from getting theirs. This can be
    /// repeated, even by several callers at once.
    async fn write_markers(&self, id: &str, decided: &TransactionMetadata) -> Result<()> {
        let Some(outcome) = decided.outcome().filter(|_| decided.phase().is_ending()) else {
            return Ok(());
        };
        let markers = self.step(|state, context| {
            let Some(ending) = state.unchanged_since(id, decided) else { return Ok(Vec::new()) };
            let producer_epoch = decided.previous_epoch();
            let marker = |log: &LogId| {
                let request = self.participants.request(*log, decided, context);
                let bounds = Bounds { producer_epoch, end: ending.ends.get(log).copied() };
                (*log, WriteMarker { request, outcome, bounds: outcome.commits.then_some(bounds) })
            };
            Ok(ending.logs.iter().map(marker).collect())
        });
        let send = |(log, marker)| self.participants.send(log, Request::WriteMarker(marker));
        all_answered(markers.await.uncommitted()?.into_iter().map(send).collect()).await?;
        // If this record is lost, the markers are found to be there, and it is written again.
        let completed = self.step(|state, context| {
            state.complete(id, decided, context);
            Ok(())
        });
        completed.await.uncommitted()
    }

    /// Aborts the transactions that have timed out, and finishes those that were cut short.
    pub async fn end_overdue(&self) -> Result<()> {
        // The outage was logged when it began, and the status shows it.
        if !self.is_active() {
            return Ok(());
        }
        let due = self.step(|state, _| {
            let Timeouts { clock, deadlines } = &mut *self.timeouts.lock();
            let now = clock.read(self.partitions.env().clock.elapsed());
            let overdue = deadlines.overdue(state, now);
            let ending = state.active().filter(|(_, it)| it.metadata.phase().is_ending());
            Ok((overdue, Vec::from_iter(ending.map(|(id, it)| (id.clone(), it.metadata)))))
        });
        let (overdue, ending) = due.await.committed().await?;
        let mut outcome = Ok(());
        for (id, open) in &overdue {
            match self.abort(id, open, Cause::Timeout).await {
                // Its producer has ended it meanwhile.
                Err(error) if error.kind() == ErrorKind::WrongTransactionState => {}
                aborted => outcome = outcome.and(aborted),
            }
        }
        for (id, decided) in &ending {
            outcome = outcome.and(self.write_markers(id, decided).await);
        }
        outcome
    }
}

/// A new producer epoch usually separates this transaction's writes from the next one's. Bookmarks
/// carry no epoch, and Kafka's old protocol keeps it, so in those cases the log's end offset is stored.
fn record_end_offsets(id: &str, decided: &TransactionMetadata, ends: &Ends, context: &mut Context) {
    for (&log, &end) in ends {
        if log == LogId::BOOKMARKS || decided.keeps_epoch() {
            context.record_end_offset(id, log, end);
        }
    }
}
