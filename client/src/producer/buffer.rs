//! Every record that a producer has accepted and the broker has not answered. No I/O happens here,
//! and time is passed in.
//!
//! Senders [`push`](Buffer::push) records, and the driver [`take`](Buffer::take)s batches and
//! [`settle`](Buffer::settle)s them. No step visits partitions that have nothing to do.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tidelog_proto::v1;
use tidelog_protocol::batch::{Builder, HEADER_LEN};

use super::delivery::Outcome;
use super::options::Options;
use super::queue::{Batch, BatchId, Departure, Queue, Ticket};
use super::route::Route;
use crate::{
    Delivered, Delivery, Error, ErrorKind, NewRecord, Result, Retry, Tally, Timestamp, Topic,
};

/// Names a partition's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct QueueId {
    route: usize,
    pub partition: u32,
}

#[cfg(test)]
impl QueueId {
    pub fn example(partition: u32) -> QueueId {
        QueueId { route: 0, partition }
    }
}

/// What came of offering a record. Only `Accepted` has taken it.
#[derive(Debug)]
pub(super) enum Push {
    /// `wake` says that the driver has something new to do.
    Accepted { delivery: Delivery, wake: bool },
    /// The record's batch was full and has been closed: wake the driver and try again.
    /// `is_ahead` says that the batch before it has not left either.
    BatchFull { is_ahead: bool },
    /// Wake the driver, and try again when a batch has been settled.
    BufferFull,
    /// Look the topic up and try again.
    UnknownTopic,
    /// The record does not suit the topic as it is known.
    Unsuitable(Error),
    /// The producer has stopped for good.
    Stopped(Error),
}

/// A flush in progress.
#[derive(Debug)]
pub(super) struct Flush {
    before: BatchId,
    failure: Arc<OnceLock<Error>>,
}

#[derive(Debug, Default)]
pub(super) struct Buffer {
    options: Options,
    routes: Vec<Route>,
    routes_by_name: HashMap<String, usize>,
    /// The route of the last record, which spares a run of records for one topic the hashing.
    recent_route: usize,
    /// Each batch's queue, and when it was opened.
    unsettled: BTreeMap<BatchId, (QueueId, Instant)>,
    next_id: BatchId,
    /// Batches before this one need not linger any more.
    ripe_before: BatchId,
    /// Queues in which something has changed, so that a batch may be able to leave.
    changed: VecDeque<QueueId>,
    used_bytes: usize,
    tally: Tally,
    /// The first failure that no flush has reported. Flushes that overlap share it.
    failure: Arc<OnceLock<Error>>,
    stopped: Option<Error>,
    is_abandoned: bool,
    /// The one that all of its records are in.
    pub transaction: Option<v1::Transaction>,
}

impl Buffer {
    pub fn new(options: Options) -> Buffer {
        Buffer { options, ..Buffer::default() }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn is_empty(&self) -> bool {
        self.unsettled.is_empty()
    }

    /// Forgets how the last transaction went, and puts the next records in this one.
    pub fn enter(&mut self, transaction: v1::Transaction) {
        assert!(self.is_empty(), "the last transaction's records have been answered");
        (self.transaction, self.tally) = (Some(transaction), Tally::default());
        self.routes.iter_mut().for_each(Route::next_transaction);
        if !self.is_abandoned {
            (self.failure, self.stopped) = Default::default();
        }
    }

    /// Takes note of `topic`, whose batches may be at most `limit_bytes` long. `wanted` says that
    /// a record is waiting for it, as opposed to a refresh.
    pub fn learn(&mut self, topic: Topic, limit_bytes: usize, wanted: bool) {
        let route = Route::new(topic, self.options.batch_bytes, limit_bytes);
        let Some(&index) = self.routes_by_name.get(&route.topic.name) else {
            self.routes_by_name.insert(route.topic.name.clone(), self.routes.len());
            return self.routes.push(route);
        };
        self.routes[index].update(route);
        if wanted {
            self.routes[index].mark_used();
        }
    }

    /// The topics to look up in this round of refreshing.
    pub fn topics_to_refresh(&mut self) -> Vec<Arc<Topic>> {
        self.routes
            .iter_mut()
            .filter_map(|route| route.age().then(|| route.topic.clone()))
            .collect()
    }

    /// Adds `record` to its partition's batch. `now` is read only if that opens one.
    #[inline]
    pub fn push(&mut self, record: &NewRecord, time: Timestamp, now: fn() -> Instant) -> Push {
        if let Some(error) = &self.stopped {
            return Push::Stopped(error.clone());
        }
        if self.used_bytes >= self.options.buffer_bytes {
            self.ripen_all();
            return Push::BufferFull;
        }
        let Some(index) = self.find_route(record.topic) else { return Push::UnknownTopic };
        let (route, bytes) = (&mut self.routes[index], record.max_bytes());
        let id = match route.place(record, bytes) {
            Ok(partition) => QueueId { route: index, partition },
            Err(error) => return Push::Unsuitable(error),
        };
        let batch_bytes = route.batch_bytes;
        let wake = match self.queue(id).open_batch() {
            Some(batch) if batch.builder.size() + bytes <= batch_bytes => false,
            Some(_) => {
                let is_ahead = self.queue(id).has_full_batch();
                self.queue(id).close();
                self.routes[index].mark_filled(id.partition);
                self.changed.push_back(id);
                return Push::BatchFull { is_ahead };
            }
            None => self.open(id, bytes, now()),
        };

        let Batch { ticket, builder, .. } = self.queue(id).open_batch().expect("a batch is open");
        let delivery = ticket.outcome.delivery(ticket.records);
        record.encode(time, builder);
        ticket.records += 1;
        let growth = builder.size().saturating_sub(ticket.charged_bytes);
        ticket.charged_bytes += growth;
        self.used_bytes += growth;
        self.tally.pending += 1;
        Push::Accepted { delivery, wake }
    }

    #[inline]
    fn find_route(&mut self, name: &str) -> Option<usize> {
        if self.routes.get(self.recent_route)?.topic.name != name {
            self.recent_route = *self.routes_by_name.get(name)?;
        }
        (!self.routes[self.recent_route].is_stale()).then_some(self.recent_route)
    }

    #[inline]
    fn queue(&mut self, id: QueueId) -> &mut Queue {
        &mut self.routes[id.route].queues[id.partition as usize]
    }

    /// Opens a batch for a record of `bytes`, and tells whether the driver needs to know.
    fn open(&mut self, id: QueueId, bytes: usize, now: Instant) -> bool {
        let route = &mut self.routes[id.route];
        route.mark_used();
        let queue = &mut route.queues[id.partition as usize];
        // Room for twice the last batch spares most batches a move, and a quiet partition a waste.
        let room = self.options.buffer_bytes - self.used_bytes;
        let guess = (2 * queue.last_batch_bytes()).min(route.batch_bytes).min(room);
        let charged_bytes = guess.max(HEADER_LEN + bytes);
        let was_idle = queue.is_idle();
        queue.open(Batch {
            ticket: Ticket { id: self.next_id, outcome: Outcome::new(), records: 0, charged_bytes },
            topic: Arc::clone(&route.topic),
            builder: Builder::with_capacity(charged_bytes),
        });
        self.used_bytes += charged_bytes;
        self.unsettled.insert(self.next_id, (id, now));
        self.next_id.0 += 1;
        was_idle || !self.options.linger.is_zero()
    }

    /// Ends the lingering of every batch there is.
    pub fn ripen_all(&mut self) {
        self.changed.extend(self.unsettled.range(self.ripe_before..).map(|(_, &(queue, _))| queue));
        self.ripe_before = self.next_id;
    }

    /// Ends the lingering of the batches that are old enough, and tells when the next one will be.
    pub fn ripen(&mut self, now: Instant) -> Option<Instant> {
        for (id, &(queue, opened)) in self.unsettled.range(self.ripe_before..) {
            if now < opened + self.options.linger {
                return Some(opened + self.options.linger);
            }
            self.changed.push_back(queue);
            self.ripe_before = BatchId(id.0 + 1);
        }
        None
    }

    /// A batch that may leave. Partitions take turns.
    pub fn take(&mut self) -> Option<(QueueId, Departure)> {
        let ripe_before = self.ripe_before;
        while let Some(id) = self.changed.pop_front() {
            if let Some(departure) = self.queue(id).depart(ripe_before) {
                self.changed.push_back(id);
                let likely = self.routes[id.route].take_likely();
                return Some((id, Departure { likely, ..departure }));
            }
        }
        None
    }

    /// Gives the oldest batch that was taken from a queue its result.
    pub fn settle(&mut self, id: QueueId, result: Result<Delivered>) {
        let ticket = self.queue(id).answered().expect("only a batch in flight is answered");
        self.changed.push_back(id);
        self.redeem(ticket, result.clone());
        let Err(cause) = result else { return };
        if matches!(cause.kind(), ErrorKind::TopicNotFound | ErrorKind::TooLarge { .. }) {
            self.routes[id.route].mark_stale();
        }
        for ticket in self.queue(id).interrupt() {
            self.redeem(ticket, Err(held_back(&cause)));
        }
        self.report(cause);
    }

    /// Makes the next flush fail with `error`, unless there is an earlier failure to report.
    pub fn report(&mut self, error: Error) {
        self.failure.get_or_init(|| error.clone());
        if self.options.stop_on_failure && self.stopped.is_none() {
            self.withdraw_all(&held_back(&error));
            self.stopped = Some(error);
        }
    }

    /// Fails every batch and every later record, because nothing will send them.
    pub fn abandon(&mut self) {
        let reason = "the producer's runtime has shut down";
        let unsent = ErrorKind::Unavailable.because(reason);
        self.withdraw_all(&unsent);
        while let Some((_, &(id, _))) = self.unsettled.first_key_value() {
            self.settle(id, Err(ErrorKind::OutcomeUnknown.because(reason)));
        }
        self.failure.get_or_init(|| unsent.clone());
        self.stopped.get_or_insert(unsent);
        self.is_abandoned = true;
    }

    fn withdraw_all(&mut self, error: &Error) {
        let queues: Vec<_> = self.unsettled.values().map(|&(queue, _)| queue).collect();
        for id in queues {
            for ticket in self.queue(id).withdraw() {
                self.redeem(ticket, Err(error.clone()));
            }
        }
        // Nothing is left that could leave.
        self.changed.clear();
    }

    fn redeem(&mut self, ticket: Ticket, result: Result<Delivered>) {
        let count = match &result {
            Ok(_) => &mut self.tally.stored,
            Err(error) if error.retry() == Retry::MayDuplicate => &mut self.tally.unknown,
            Err(_) => &mut self.tally.failed,
        };
        *count += u64::from(ticket.records);
        self.tally.pending -= u64::from(ticket.records);
        self.used_bytes -= ticket.charged_bytes;
        self.unsettled.remove(&ticket.id);
        ticket.outcome.set(result);
    }

    /// Lets every batch leave without waiting for those before it, since no more records will come.
    pub fn close_all(&mut self) {
        for &(id, _) in self.unsettled.values() {
            self.routes[id.route].queues[id.partition as usize].close();
            self.changed.push_back(id);
        }
    }

    pub fn begin_flush(&mut self) -> Flush {
        self.ripen_all();
        Flush { before: self.next_id, failure: Arc::clone(&self.failure) }
    }

    /// The result of `flush`, once every batch from before it is settled.
    pub fn finish_flush(&mut self, flush: &Flush) -> Option<Result<()>> {
        if self.unsettled.range(..flush.before).next().is_some() {
            return None;
        }
        let Some(error) = flush.failure.get() else { return Some(Ok(())) };
        if self.stopped.is_none() && Arc::ptr_eq(&flush.failure, &self.failure) {
            self.failure = Arc::default();
        }
        Some(Err(error.clone()))
    }
}

pub(super) fn held_back(cause: &Error) -> Error {
    ErrorKind::EarlierBatchRefused
        .because(format!("the record was not sent, because an earlier one failed: {cause}"))
}
