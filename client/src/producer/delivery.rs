//! The results of sent records. The records of one batch share one outcome, so each record's future
//! costs a reference count and no allocation.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::{Offset, Result, Timestamp};

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    /// The partition.
    pub partition: u32,
    /// Its offset there.
    pub offset: Offset,
    /// When the broker stored it.
    pub append_time: Timestamp,
}

/// What has become of the records that a producer accepted. Each is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Not answered yet.
    pub pending: u64,
    /// Acknowledged by the broker.
    pub stored: u64,
    /// Certainly not stored.
    pub failed: u64,
    /// Stored or not: the answer was lost.
    pub unknown: u64,
}

/// The future result of one record. Dropping it does not stop the record from being sent, and
/// [`Producer::flush`](crate::Producer::flush) still reports its failure.
#[derive(Debug)]
pub struct Delivery {
    outcome: Arc<Outcome>,
    index: u32,
    /// The index of this future's waker among those that wait for the batch.
    slot: Option<usize>,
}

/// A batch's result, which is that of its first record.
#[derive(Debug)]
pub(super) struct Outcome(Mutex<State>);

#[derive(Debug)]
enum State {
    Awaited(Vec<Waker>),
    Known(Result<Delivered>),
}

impl Outcome {
    pub(super) fn new() -> Arc<Outcome> {
        Arc::new(Outcome(Mutex::new(State::Awaited(Vec::new()))))
    }

    /// The future result of the batch's record number `index`.
    #[inline]
    pub(super) fn delivery(self: &Arc<Self>, index: u32) -> Delivery {
        Delivery { outcome: Arc::clone(self), index, slot: None }
    }

    pub(super) fn set(&self, result: Result<Delivered>) {
        let before = std::mem::replace(&mut *self.0.lock(), State::Known(result));
        let State::Awaited(wakers) = before else { unreachable!("a batch is completed once") };
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Future for Delivery {
    type Output = Result<Delivered>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Delivery { outcome, index, slot } = self.get_mut();
        match &mut *outcome.0.lock() {
            State::Known(result) => {
                let own = |first: Delivered| Delivered {
                    offset: first.offset + u64::from(*index),
                    ..first
                };
                return Poll::Ready(result.clone().map(own));
            }
            State::Awaited(wakers) => match *slot {
                Some(slot) => wakers[slot].clone_from(cx.waker()),
                None => {
                    *slot = Some(wakers.len());
                    wakers.push(cx.waker().clone());
                }
            },
        }
        Poll::Pending
    }
}
