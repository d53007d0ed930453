//! Batches that have left the buffer, until each has its final result. No I/O happens here, and
//! time is passed in.
//!
//! Each partition has a [`Lane`]. When one of its batches fails, the lane waits for the answers to
//! those behind it, and then sends them all again in order, or gives them all up.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use tidelog_proto::v1;
use tidelog_protocol::batch::Producer;

use super::buffer::QueueId;
use super::lane::{Lane, Parcel, Verdict};
use crate::backoff::Backoff;
use crate::{Error, ErrorKind, Result};

/// A batch's final result. Those of one queue come in order.
pub(super) type Settled = (QueueId, Result<v1::Appended>);

#[derive(Debug)]
pub(super) struct Outbox {
    timeout: Duration,
    identity: Identity,
    lanes: HashMap<QueueId, Lane>,
    /// Lanes that may have something to send.
    ready: VecDeque<QueueId>,
    /// The lane of each request on the stream that has no answer yet.
    unanswered: VecDeque<QueueId>,
    /// Lanes that send again at `retry_at`.
    resting: Vec<QueueId>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// No batch is due before this.
    next_deadline: Option<Instant>,
    pub settled: VecDeque<Settled>,
}

/// Who the batches say they are from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Identity {
    /// The producer is not idempotent.
    Anonymous,
    /// Each batch's transaction tells.
    Transactional,
    Wanted,
    /// A lane that starts afresh takes the next epoch, which shuts out what it sent before.
    Known {
        id: i64,
        epoch: i16,
    },
}

impl Outbox {
    pub fn new(idempotent: bool, timeout: Duration) -> Outbox {
        Outbox {
            timeout,
            identity: if idempotent { Identity::Wanted } else { Identity::Anonymous },
            lanes: HashMap::new(),
            ready: VecDeque::new(),
            unanswered: VecDeque::new(),
            resting: Vec::new(),
            retry_at: None,
            backoff: Backoff::default(),
            next_deadline: None,
            settled: VecDeque::new(),
        }
    }

    pub fn transactional(timeout: Duration) -> Outbox {
        Outbox { identity: Identity::Transactional, ..Outbox::new(true, timeout) }
    }

    /// Nothing is sent until [`Outbox::identify`] has been called.
    pub fn wants_id(&self) -> bool {
        self.identity == Identity::Wanted
    }

    pub fn identify(&mut self, id: i64) {
        self.identity = Identity::Known { id, epoch: 0 };
    }

    pub fn has_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn push(&mut self, queue: QueueId, parcel: Parcel, now: Instant) {
        let deadline = now + self.timeout;
        match self.lanes.entry(queue).or_default().push(parcel, deadline) {
            Ok(()) => {
                self.next_deadline.get_or_insert(deadline);
                self.ready.push_back(queue);
            }
            Err(error) => self.settled.push_back((queue, Err(error))),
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
            match self.lane(queue).next_request(first) {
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
        self.unanswered.front().map(|queue| (*queue, self.lanes[queue].next_to_be_answered()))
    }

    /// Takes the answer to the oldest request that has none.
    pub fn answer(&mut self, answer: Result<v1::Appended>, now: Instant) {
        let queue = self.unanswered.pop_front().expect("only a request is answered");
        let lane = self.lanes.get_mut(&queue).expect("a lane is never removed");
        if answer.is_ok() && lane.is_retrying() {
            self.backoff = Backoff::default();
        }
        let idempotent = self.identity != Identity::Anonymous;
        let verdict =
            lane.answer(answer, idempotent, now, |result| self.settled.push_back((queue, result)));
        self.act(queue, verdict, now);
    }

    /// Takes note that no more answers will come on this stream.
    pub fn disconnect(&mut self, why: &Error, now: Instant) {
        while self.has_unanswered() {
            self.answer(Err(why.clone()), now);
        }
        // Connecting has a pause of its own.
        self.wake_resting();
    }

    fn act(&mut self, queue: QueueId, verdict: Verdict, now: Instant) {
        match verdict {
            Verdict::GoOn => return,
            Verdict::Retry => {}
            Verdict::Renumber(ErrorKind::UnknownProducer, id) => {
                if matches!(self.identity, Identity::Known { id: own, .. } if own == id) {
                    self.identity = Identity::Wanted;
                }
            }
            Verdict::Renumber(..) => self.next_epoch(),
            Verdict::GaveUp => return self.next_epoch(),
        }
        self.resting.push(queue);
        self.retry_at.get_or_insert_with(|| now + self.backoff.next_delay());
    }

    fn next_epoch(&mut self) {
        if let Identity::Known { id, epoch } = self.identity {
            let next = epoch.checked_add(1).map(|epoch| Identity::Known { id, epoch });
            self.identity = next.unwrap_or(Identity::Wanted);
        }
    }

    fn wake_resting(&mut self) {
        self.retry_at = None;
        for queue in std::mem::take(&mut self.resting) {
            self.lane(queue).wake();
            self.ready.push_back(queue);
        }
    }

    /// When [`Outbox::tick`] next has something to do.
    pub fn next_tick(&self) -> Option<Instant> {
        self.retry_at.into_iter().chain(self.next_deadline).min()
    }

    /// Ends pauses, and gives up the batches whose time is over, for the reason that `why` gives.
    /// Tells whether any of those is still unanswered, which only a disconnection can end.
    #[must_use]
    pub fn tick(&mut self, now: Instant, why: impl Fn() -> Error) -> bool {
        if self.retry_at.is_some_and(|at| at <= now) {
            self.wake_resting();
        }
        if self.next_deadline.is_none_or(|at| now < at) {
            return false;
        }
        let (mut is_stalled, mut gave_up) = (false, false);
        for (queue, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.is_due(now)) {
            if lane.has_unanswered() {
                is_stalled = true;
            } else {
                lane.time_out(why(), |result| self.settled.push_back((*queue, result)));
                gave_up = true;
            }
        }
        if gave_up {
            self.next_epoch();
        }
        self.next_deadline = self.lanes.values().filter_map(Lane::deadline).min();
        is_stalled
    }

    /// Gives up every batch. None may be unanswered.
    pub fn give_up(&mut self, why: &Error) {
        for (queue, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.deadline().is_some()) {
            lane.give_up(why.clone(), |result| self.settled.push_back((*queue, result)));
        }
        self.next_epoch();
    }

    fn lane(&mut self, queue: QueueId) -> &mut Lane {
        self.lanes.get_mut(&queue).expect("a lane is never removed")
    }
}

#[cfg(test)]
mod tests;
