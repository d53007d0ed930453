//! Waiting for a write to be committed, without keeping a thread.
//!
//! A write is committed once its partition's high watermark has passed it. Whoever syncs or replicates
//! the partition moves that watermark, and wakes the tasks that wait here.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::folder::{Replica, Storage, SyncUrgency};
use tidelog_storage::partition::Watermarks;

use crate::pipeline::Pipeline;

/// An outcome that nobody may be told until the writes that it rests on are committed.
///
/// That holds for a refusal too. "The topic exists" would be a lie if a crash then undid its creation.
#[must_use]
pub struct PendingCommit<T> {
    outcome: Result<T>,
    /// `None` if there is nothing to wait for.
    point: Option<Wait>,
}

enum Wait {
    Local(CommitPoint),
    /// Another node leads the log. The lock is never taken, and only lets threads share the future.
    Remote(Mutex<BoxFuture<'static, Result<()>>>),
}

/// The place in a partition that has to be committed.
#[derive(Clone)]
pub(crate) struct CommitPoint {
    pub replica: Arc<Replica>,
    pub end: Offset,
    /// The leader epoch of the write. In a later epoch, the same offsets may hold other records.
    pub epoch: u64,
    pub durability: Durability,
    /// The client's stream of batches, which is told once the wait has ended well.
    pub pipeline: Option<Arc<Pipeline>>,
}

/// How safe from a power cut a write has to be, besides being below the high watermark.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Durability {
    /// It need not be synced, as on an `async` topic.
    Written,
    /// It is synced, in its segment or in the journal.
    Durable,
    /// It is synced in its segment, so the next checkpoint covers it.
    InSegments,
}

impl CommitPoint {
    /// The point at which `replica` is committed and durable up to `end`.
    pub fn durable(replica: &Arc<Replica>, end: Offset, epoch: u64) -> CommitPoint {
        let (replica, durability) = (replica.clone(), Durability::Durable);
        CommitPoint { replica, end, epoch, durability, pipeline: None }
    }

    /// How the write has ended, or `None` while that is still open.
    pub fn outcome(&self, marks: &Watermarks) -> Option<Result<()>> {
        let safe_to = match self.durability {
            Durability::Written => marks.written,
            Durability::Durable => marks.durable,
            Durability::InSegments => marks.synced,
        };
        if marks.committed_in(self.epoch).min(safe_to) >= self.end {
            return Some(Ok(()));
        }
        let why = if !marks.serving || (marks.epoch != self.epoch && !self.replica.is_replicated())
        {
            "the log went out of service before a write was durable, so it may or may not be \
             stored; see the broker's log"
        } else if marks.epoch != self.epoch || marks.follows {
            "the log's leader changed before a write was committed, so it may or may not be stored"
        } else if marks.lacks_replicas {
            "too few copies stayed in sync for a write to be committed, so it may or may not be stored"
        } else {
            return None;
        };
        Some(Err(ErrorKind::OutcomeUnknown.because(why)))
    }

    pub async fn reached(self) -> Result<()> {
        wait_for(&self.replica, |marks| self.outcome(marks)).await?;
        if let Some(pipeline) = self.pipeline {
            pipeline.confirm(self.replica.id, self.epoch, self.end);
        }
        Ok(())
    }
}

impl<T> PendingCommit<T> {
    pub(crate) fn new(outcome: Result<T>, point: Option<CommitPoint>) -> PendingCommit<T> {
        PendingCommit { outcome, point: point.map(Wait::Local) }
    }

    /// A value that waits until another node says that it is `committed`.
    pub(crate) fn remote(value: T, committed: BoxFuture<'static, Result<()>>) -> PendingCommit<T> {
        PendingCommit { outcome: Ok(value), point: Some(Wait::Remote(Mutex::new(committed))) }
    }

    /// The place in this node's log that the outcome waits for, if there is one.
    pub(crate) fn point(&self) -> Option<&CommitPoint> {
        match &self.point {
            Some(Wait::Local(point)) => Some(point),
            _ => None,
        }
    }

    /// An outcome that rests on no write.
    pub fn ready(outcome: Result<T>) -> PendingCommit<T> {
        PendingCommit::new(outcome, None)
    }

    /// Waits for the commit, and then gives the outcome.
    pub async fn committed(self) -> Result<T> {
        match self.point {
            Some(Wait::Local(point)) => point.reached().await?,
            Some(Wait::Remote(committed)) => committed.into_inner().await?,
            None => {}
        }
        self.outcome
    }

    /// The outcome so far, for deciding what to do next. It must not reach a client.
    pub(crate) fn peek(&self) -> &Result<T> {
        &self.outcome
    }

    /// Gives up the wait. This is for an outcome that reaches no client, or tells it nothing new.
    pub(crate) fn uncommitted(self) -> Result<T> {
        self.outcome
    }

    /// Waits only if the outcome is a refusal, or if `must_wait` says so of the value.
    pub(crate) fn wait_only_if(mut self, must_wait: impl FnOnce(&T) -> bool) -> PendingCommit<T> {
        self.point.take_if(|_| self.outcome.as_ref().is_ok_and(|value| !must_wait(value)));
        self
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> PendingCommit<U> {
        self.map_outcome(|outcome| outcome.map(change))
    }

    pub(crate) fn map_outcome<U>(
        self,
        change: impl FnOnce(Result<T>) -> Result<U>,
    ) -> PendingCommit<U> {
        PendingCommit { outcome: change(self.outcome), point: self.point }
    }

    /// Takes a further step in the same log, unless this one was refused. The later step's commit
    /// implies that of this one.
    pub(crate) fn and_then<U>(self, next: impl FnOnce(T) -> PendingCommit<U>) -> PendingCommit<U> {
        match self.outcome {
            Ok(value) => next(value),
            Err(error) => PendingCommit { outcome: Err(error), point: self.point },
        }
    }
}

/// Waits until `look` finds something in the replica's watermarks.
pub(crate) async fn wait_for<T>(replica: &Replica, look: impl Fn(&Watermarks) -> Option<T>) -> T {
    let mut change = None;
    loop {
        if let Some(found) = look(&replica.watermarks()) {
            return found;
        }
        // The watermarks are read once more after listening begins, so no change is missed.
        match change.take() {
            None => change = Some(replica.next_change()),
            Some(change) => change.await,
        }
    }
}

/// Syncs all that these replicas have written so far in their own segments, side by side.
pub(crate) async fn sync_segments(storage: &Storage, replicas: &[Arc<Replica>]) -> Result<()> {
    let mut points = Vec::new();
    for replica in replicas {
        let marks = replica.with_partition_in_background(|partition| match partition.outage() {
            Some(why) => Err(why.clone()),
            None => Ok(partition.watermarks()),
        })?;
        if marks.synced < marks.written {
            storage.request_sync(replica, SyncUrgency::InSegments);
            let point = CommitPoint::durable(replica, marks.written, marks.epoch);
            points.push(CommitPoint { durability: Durability::InSegments, ..point });
        }
    }
    for point in points {
        let replica = point.replica.clone();
        // The caller has written nothing, so the reason for the outage tells it more.
        let why = |unknown| {
            replica.with_partition_in_background(|it| it.outage().cloned()).unwrap_or(unknown)
        };
        point.reached().await.map_err(why)?;
    }
    Ok(())
}
