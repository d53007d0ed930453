//! The batches that have been taken from the buffer and have no final result yet. This module
//! decides what to send and what to retry. It does no I/O, and time is passed in.
//!
//! Each partition has a [`Pipeline`]. When one of its batches fails, the partition waits for the
//! answers to the batches behind it. Then it either sends them all again in order, or fails them
//! all.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use tidelog_proto::v1;
use tidelog_protocol::batch::Producer;

use super::buffer::QueueId;
use super::options::Options;
use super::pipeline::{Decision, PackedBatch, Pipeline};
use crate::backoff::Backoff;
use crate::{Error, ErrorKind, Result};

/// A batch's final result. The results of one queue are in order.
pub(super) type Completed = (QueueId, Result<v1::Appended>);

#[derive(Debug, Default)]
pub(super) struct InFlight {
    timeout: Duration,
    identity: Identity,
    pipelines: HashMap<QueueId, Pipeline>,
    /// The partitions that may have something to send.
    ready: VecDeque<QueueId>,
    /// The partition of each unanswered request on the stream, in order.
    unanswered: VecDeque<QueueId>,
    /// The partitions that retry at `retry_at`.
    backing_off: Vec<QueueId>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// No batch reaches its delivery timeout before this.
    next_deadline: Option<Instant>,
    pub completed: VecDeque<Completed>,
}

/// The producer id and epoch that batches are sent with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Identity {
    /// The producer is not idempotent.
    #[default]
    Anonymous,
    /// Each batch's transaction gives the id and epoch.
    Transactional,
    /// An id has to be fetched from the broker.
    Wanted,
    /// A partition that restarts its sequence uses the next epoch, which fences its earlier
    /// batches.
    Known { id: i64, epoch: i16 },
}

impl InFlight {
    pub fn new(options: &Options) -> InFlight {
        let identity = match options {
            Options { is_transactional: true, .. } => Identity::Transactional,
            Options { idempotent: true, .. } => Identity::Wanted,
            _ => Identity::Anonymous,
        };
        InFlight { timeout: options.delivery_timeout, identity, ..InFlight::default() }
    }

    /// Whether a producer id is needed. If so, nothing is sent until [`InFlight::identify`] is
    /// called.
    pub fn wants_id(&self) -> bool {
        self.identity == Identity::Wanted
    }

    pub fn identify(&mut self, id: i64) {
        self.identity = Identity::Known { id, epoch: 0 };
    }

    pub fn has_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn push(&mut self, queue: QueueId, packed: PackedBatch, now: Instant) {
        let deadline = now + self.timeout;
        match self.pipelines.entry(queue).or_default().push(packed, deadline) {
            Ok(()) => {
                self.next_deadline.get_or_insert(deadline);
                self.ready.push_back(queue);
            }
            Err(error) => self.completed.push_back((queue, Err(error))),
        }
    }

    /// The next request for the stream.
    pub fn next_request(&mut self) -> Option<v1::ProduceRequest> {
        while let Some(&queue) = self.ready.front() {
            let first = match self.identity {
                Identity::Anonymous | Identity::Transactional => Producer::NONE,
                Identity::Wanted => return None,
                Identity::Known { id, epoch } => Producer { id, epoch, sequence: 0 },
            };
            match self.pipeline(queue).next_request(first) {
                Some(request) => {
                    self.unanswered.push_back(queue);
                    return Some(request);
                }
                None => self.ready.pop_front(),
            };
        }
        None
    }

    /// The request that the next answer is for.
    pub fn next_to_be_answered(&self) -> Option<(QueueId, &v1::ProduceRequest)> {
        self.unanswered.front().map(|queue| (*queue, self.pipelines[queue].next_to_be_answered()))
    }

    /// Applies the answer to the oldest unanswered request.
    pub fn answer(&mut self, answer: Result<v1::Appended>, now: Instant) {
        let queue = self.unanswered.pop_front().expect("only a request is answered");
        let pipeline = self.pipelines.get_mut(&queue).expect("a partition is never removed");
        if answer.is_ok() && pipeline.is_retrying() {
            self.backoff = Backoff::default();
        }
        let idempotent = self.identity != Identity::Anonymous;
        let decision = pipeline
            .answer(answer, idempotent, now, |result| self.completed.push_back((queue, result)));
        self.act(queue, decision, now);
    }

    /// Answers every unanswered request with `why`, because the stream has broken.
    pub fn disconnect(&mut self, why: &Error, now: Instant) {
        while self.has_unanswered() {
            self.answer(Err(why.clone()), now);
        }
        // Reconnecting has a backoff of its own.
        self.end_backoff();
    }

    fn act(&mut self, queue: QueueId, decision: Decision, now: Instant) {
        match decision {
            Decision::Continue => return,
            Decision::Retry => {}
            Decision::Renumber(ErrorKind::UnknownProducer, id) => {
                if matches!(self.identity, Identity::Known { id: own, .. } if own == id) {
                    self.identity = Identity::Wanted;
                }
            }
            Decision::Renumber(..) => self.next_epoch(),
            Decision::GaveUp => return self.next_epoch(),
        }
        self.backing_off.push(queue);
        self.retry_at.get_or_insert_with(|| now + self.backoff.next_delay());
    }

    fn next_epoch(&mut self) {
        if let Identity::Known { id, epoch } = self.identity {
            let next = epoch.checked_add(1).map(|epoch| Identity::Known { id, epoch });
            self.identity = next.unwrap_or(Identity::Wanted);
        }
    }

    fn end_backoff(&mut self) {
        self.retry_at = None;
        for queue in std::mem::take(&mut self.backing_off) {
            self.pipeline(queue).wake();
            self.ready.push_back(queue);
        }
    }

    /// When [`InFlight::tick`] next has something to do.
    pub fn next_tick(&self) -> Option<Instant> {
        self.retry_at.into_iter().chain(self.next_deadline).min()
    }

    /// Ends the backoffs that are over, and fails the batches that have timed out with the error
    /// `why`. Returns true if such a batch is still unanswered. The caller must then drop the
    /// connection.
    #[must_use]
    pub fn tick(&mut self, now: Instant, why: impl Fn() -> Error) -> bool {
        if self.retry_at.is_some_and(|at| at <= now) {
            self.end_backoff();
        }
        if self.next_deadline.is_none_or(|at| now < at) {
            return false;
        }
        let (mut is_stalled, mut gave_up) = (false, false);
        for (queue, pipeline) in self.pipelines.iter_mut().filter(|(_, it)| it.is_due(now)) {
            if pipeline.has_unanswered() {
                is_stalled = true;
            } else {
                pipeline.time_out(why(), |result| self.completed.push_back((*queue, result)));
                gave_up = true;
            }
        }
        if gave_up {
            self.next_epoch();
        }
        self.next_deadline = self.pipelines.values().filter_map(Pipeline::deadline).min();
        is_stalled
    }

    /// Fails every batch. No request may be unanswered.
    pub fn give_up(&mut self, why: &Error) {
        for (queue, pipeline) in self.pipelines.iter_mut().filter(|(_, it)| it.deadline().is_some())
        {
            pipeline.give_up(why.clone(), |result| self.completed.push_back((*queue, result)));
        }
        self.next_epoch();
    }

    fn pipeline(&mut self, queue: QueueId) -> &mut Pipeline {
        self.pipelines.get_mut(&queue).expect("a partition is never removed")
    }
}

#[cfg(test)]
mod tests;
