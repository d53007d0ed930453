//! The batches that have been taken from the buffer and have no final result yet. This module
//! decides what to send and what to retry. It does no I/O, and time is passed in.
//!
//! Each partition has a [`Pipeline`]. When one of its batches fails, the partition waits for the
//! answers to the batches behind it. Then it either sends them all again in order, or fails them
//! all.
//!
//! In a cluster there are several streams, and nothing keeps the order between two of them. So a
//! partition whose route has changed sends no more until its old stream has answered everything.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct StreamId(pub usize);

/// The stream that a partition's batches belong on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub stream: StreamId,
    pub is_open: bool,
}

#[derive(Debug, Default)]
pub(super) struct InFlight {
    timeout: Duration,
    max_backoff: Duration,
    identity: Identity,
    pipelines: HashMap<QueueId, Pipeline>,
    /// The partitions that may have something to send.
    ready: VecDeque<QueueId>,
    /// The partitions that wait for a stream to open, or for a producer id.
    blocked: Vec<QueueId>,
    /// The stream that each partition last sent on.
    last_streams: HashMap<QueueId, StreamId>,
    /// The partition of each unanswered request on each stream, in order.
    unanswered: HashMap<StreamId, VecDeque<QueueId>>,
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
    pub fn new(options: &Options, max_backoff: Duration) -> InFlight {
        let identity = match options {
            Options { is_transactional: true, .. } => Identity::Transactional,
            Options { idempotent: true, .. } => Identity::Wanted,
            _ => Identity::Anonymous,
        };
        InFlight { timeout: options.delivery_timeout, max_backoff, identity, ..InFlight::default() }
    }

    /// Whether a producer id is needed. If so, nothing is sent until [`InFlight::identify`] is
    /// called.
    pub fn wants_id(&self) -> bool {
        self.identity == Identity::Wanted
    }

    pub fn identify(&mut self, id: i64) {
        self.identity = Identity::Known { id, epoch: 0 };
        self.unblock();
    }

    /// Has the blocked partitions try again, because a stream or a route has changed.
    pub fn unblock(&mut self) {
        self.blocked.drain(..).rev().for_each(|queue| self.ready.push_front(queue));
    }

    pub fn has_unanswered(&self) -> bool {
        self.unanswered.values().any(|it| !it.is_empty())
    }

    pub fn is_waiting_on(&self, stream: StreamId) -> bool {
        self.unanswered.get(&stream).is_some_and(|it| !it.is_empty())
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

    /// The next request, and the stream to send it on. `target_of` tells where a request belongs.
    pub fn next_request(
        &mut self,
        mut target_of: impl FnMut(&v1::ProduceRequest) -> Target,
    ) -> Option<(StreamId, v1::ProduceRequest)> {
        let first = match self.identity {
            Identity::Anonymous | Identity::Transactional => Some(Producer::NONE),
            Identity::Wanted => None,
            Identity::Known { id, epoch } => Some(Producer { id, epoch, sequence: 0 }),
        };
        while let Some(queue) = self.ready.pop_front() {
            let pipeline = self.pipelines.get_mut(&queue).expect("a partition is never removed");
            let Some(Target { stream, is_open }) = pipeline.peek().map(&mut target_of) else {
                continue;
            };
            let moves = self.last_streams.get(&queue).is_some_and(|last| *last != stream);
            if moves && pipeline.has_unanswered() {
                continue;
            }
            let Some(first) = first.filter(|_| is_open) else {
                self.blocked.push(queue);
                continue;
            };
            if moves {
                pipeline.moved();
            }
            self.last_streams.insert(queue, stream);
            self.unanswered.entry(stream).or_default().push_back(queue);
            self.ready.push_front(queue);
            return pipeline.next_request(first).map(|request| (stream, request));
        }
        None
    }

    /// The request that a stream's next answer is for.
    pub fn next_to_be_answered(&self, stream: StreamId) -> Option<(QueueId, &v1::ProduceRequest)> {
        let queue = self.unanswered.get(&stream)?.front()?;
        Some((*queue, self.pipelines[queue].next_to_be_answered()))
    }

    /// Applies the answer to a stream's oldest unanswered request.
    pub fn answer(&mut self, stream: StreamId, answer: Result<v1::Appended>, now: Instant) {
        let queue = self.unanswered.get_mut(&stream).and_then(VecDeque::pop_front);
        let queue = queue.expect("only a request is answered");
        let pipeline = self.pipelines.get_mut(&queue).expect("a partition is never removed");
        if answer.is_ok() && pipeline.is_retrying() {
            self.backoff = Backoff::default();
        }
        let idempotent = self.identity != Identity::Anonymous;
        let decision = pipeline
            .answer(answer, idempotent, now, |result| self.completed.push_back((queue, result)));
        // The partition may have held batches back in order to move.
        if pipeline.peek().is_some() {
            self.ready.push_back(queue);
        }
        self.act(queue, decision, now);
    }

    /// Answers a stream's unanswered requests with `why`, because it has broken.
    pub fn disconnect(&mut self, stream: StreamId, why: &Error, now: Instant) {
        while self.is_waiting_on(stream) {
            self.answer(stream, Err(why.clone()), now);
        }
        self.unblock();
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
        self.retry_at.get_or_insert_with(|| now + self.backoff.next_delay_up_to(self.max_backoff));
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
    /// `why`. Returns the streams on which such a batch is still unanswered. The caller must drop
    /// those.
    #[must_use]
    pub fn tick(&mut self, now: Instant, why: impl Fn() -> Error) -> Vec<StreamId> {
        if self.retry_at.is_some_and(|at| at <= now) {
            self.end_backoff();
        }
        if self.next_deadline.is_none_or(|at| now < at) {
            return Vec::new();
        }
        let (mut stalled, mut gave_up) = (Vec::new(), false);
        for (queue, pipeline) in self.pipelines.iter_mut().filter(|(_, it)| it.is_due(now)) {
            if pipeline.has_unanswered() {
                let stream = self.last_streams[queue];
                if !stalled.contains(&stream) {
                    stalled.push(stream);
                }
            } else {
                pipeline.time_out(why(), |result| self.completed.push_back((*queue, result)));
                gave_up = true;
            }
        }
        if gave_up {
            self.next_epoch();
        }
        self.next_deadline = self.pipelines.values().filter_map(Pipeline::deadline).min();
        stalled
    }

    /// Fails the batches of every partition that has no request unanswered.
    pub fn give_up(&mut self, why: &Error) {
        let is_held_up = |it: &Pipeline| it.deadline().is_some() && !it.has_unanswered();
        for (queue, pipeline) in self.pipelines.iter_mut().filter(|(_, it)| is_held_up(it)) {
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
