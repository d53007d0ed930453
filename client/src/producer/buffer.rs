//! The buffer holds every record that the producer has accepted and the broker has not answered, in
//! a queue of batches for each partition. It does no I/O, and time is passed in.
//!
//! Callers [`push`](Buffer::push) records. The sender task [`take`](Buffer::take)s batches and
//! [`complete`](Buffer::complete)s them with their results. No operation visits an idle partition.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tidelog_proto::v1;
use tidelog_protocol::batch::{Builder, HEADER_LEN};

use super::delivery::Outcome;
use super::options::Options;
use super::queue::{Batch, BatchId, Completion, Queue, ReadyBatch};
use super::topic_buffer::TopicBuffer;
use crate::{
    Delivered, Delivery, Error, ErrorKind, NewRecord, Result, Retry, Tally, Timestamp, Topic,
};

/// Names a partition's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct QueueId {
    topic: usize,
    pub partition: u32,
}

#[cfg(test)]
impl QueueId {
    pub fn example(partition: u32) -> QueueId {
        QueueId { topic: 0, partition }
    }
}

/// The result of offering a record. The buffer has taken the record only with `Accepted`.
#[derive(Debug)]
pub(super) enum Push {
    /// `wake` says that the sender task has something new to do.
    Accepted { delivery: Delivery, wake: bool },
    /// The record's batch was full and has been closed: wake the sender task and try again.
    /// `is_ahead` says that the previous batch has not been sent either.
    BatchFull { is_ahead: bool },
    /// Wake the sender task, and try again when a batch has completed.
    BufferFull,
    /// Look the topic up and try again.
    UnknownTopic,
    /// The topic would refuse the record, according to its cached metadata.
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
    topics: Vec<TopicBuffer>,
    topics_by_name: HashMap<String, usize>,
    /// The index of the last record's topic, which saves hashing the name of each record in a run.
    recent_topic: usize,
    /// Each batch's queue, and when it was opened.
    incomplete: BTreeMap<BatchId, (QueueId, Instant)>,
    next_id: BatchId,
    /// The batches before this one have lingered long enough.
    lingered_before: BatchId,
    /// The queues that have changed, and so may have a batch to send.
    changed: VecDeque<QueueId>,
    used_bytes: usize,
    tally: Tally,
    /// The first failure that no flush has reported. Flushes that overlap share it.
    failure: Arc<OnceLock<Error>>,
    stopped: Option<Error>,
    is_abandoned: bool,
    /// The transaction that all buffered records belong to.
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
        self.incomplete.is_empty()
    }

    /// Clears the counts and the failure of the last transaction, and starts this one.
    pub fn begin_transaction(&mut self, transaction: v1::Transaction) {
        assert!(self.is_empty(), "the last transaction's records have been answered");
        (self.transaction, self.tally) = (Some(transaction), Tally::default());
        self.topics.iter_mut().for_each(TopicBuffer::next_transaction);
        if !self.is_abandoned {
            (self.failure, self.stopped) = Default::default();
        }
    }

    /// Stores a topic's metadata. Its batches may be at most `limit_bytes` long. `wanted` is true
    /// if a record is waiting for the look-up, and false for a periodic refresh.
    pub fn update_topic(&mut self, topic: Topic, limit_bytes: usize, wanted: bool) {
        let buffered = TopicBuffer::new(topic, self.options.batch_bytes, limit_bytes);
        let Some(&index) = self.topics_by_name.get(&buffered.topic.name) else {
            self.topics_by_name.insert(buffered.topic.name.clone(), self.topics.len());
            return self.topics.push(buffered);
        };
        self.topics[index].update(buffered);
        if wanted {
            self.topics[index].mark_used();
        }
    }

    /// The topics to look up in this round of refreshing.
    pub fn topics_to_refresh(&mut self) -> Vec<Arc<Topic>> {
        self.topics
            .iter_mut()
            .filter_map(|buffered| buffered.age().then(|| buffered.topic.clone()))
            .collect()
    }

    /// Adds `record` to its partition's batch. `now` is read only if that opens one.
    #[inline]
    pub fn push(&mut self, record: &NewRecord, time: Timestamp, now: fn() -> Instant) -> Push {
        if let Some(error) = &self.stopped {
            return Push::Stopped(error.clone());
        }
        if self.used_bytes >= self.options.buffer_bytes {
            self.end_linger();
            return Push::BufferFull;
        }
        let Some(index) = self.find_topic(record.topic) else { return Push::UnknownTopic };
        let (buffered, bytes) = (&mut self.topics[index], record.max_bytes());
        let id = match buffered.partition_for(record, bytes) {
            Ok(partition) => QueueId { topic: index, partition },
            Err(error) => return Push::Unsuitable(error),
        };
        let batch_bytes = buffered.batch_bytes;
        let wake = match self.queue(id).open_batch() {
            Some(batch) if batch.builder.size() + bytes <= batch_bytes => false,
            Some(_) => {
                let is_ahead = self.queue(id).has_full_batch();
                self.queue(id).close();
                self.topics[index].mark_filled(id.partition);
                self.changed.push_back(id);
                return Push::BatchFull { is_ahead };
            }
            None => self.open(id, bytes, now()),
        };

        let Batch { completion, builder, .. } =
            self.queue(id).open_batch().expect("a batch is open");
        let delivery = completion.outcome.delivery(completion.records);
        record.encode(time, builder);
        completion.records += 1;
        let growth = builder.size().saturating_sub(completion.charged_bytes);
        completion.charged_bytes += growth;
        self.used_bytes += growth;
        self.tally.pending += 1;
        Push::Accepted { delivery, wake }
    }

    #[inline]
    fn find_topic(&mut self, name: &str) -> Option<usize> {
        if self.topics.get(self.recent_topic)?.topic.name != name {
            self.recent_topic = *self.topics_by_name.get(name)?;
        }
        (!self.topics[self.recent_topic].is_stale()).then_some(self.recent_topic)
    }

    #[inline]
    fn queue(&mut self, id: QueueId) -> &mut Queue {
        &mut self.topics[id.topic].queues[id.partition as usize]
    }

    /// Opens a batch for a record of `bytes`. Returns true if the sender task must be woken.
    fn open(&mut self, id: QueueId, bytes: usize, now: Instant) -> bool {
        let buffered = &mut self.topics[id.topic];
        buffered.mark_used();
        let queue = &mut buffered.queues[id.partition as usize];
        // Twice the last batch's size rarely has to be reallocated, and wastes little on a quiet
        // partition.
        let room = self.options.buffer_bytes - self.used_bytes;
        let guess = (2 * queue.last_batch_bytes).min(buffered.batch_bytes).min(room);
        let charged_bytes = guess.max(HEADER_LEN + bytes);
        let was_idle = queue.is_idle();
        let outcome = Outcome::new();
        let completion = Completion { id: self.next_id, outcome, records: 0, charged_bytes };
        let builder = Builder::with_capacity(charged_bytes);
        queue.open(Batch { completion, topic: Arc::clone(&buffered.topic), builder });
        self.used_bytes += charged_bytes;
        self.incomplete.insert(self.next_id, (id, now));
        self.next_id.0 += 1;
        was_idle || !self.options.linger.is_zero()
    }

    /// Ends the linger of every batch.
    pub fn end_linger(&mut self) {
        self.changed
            .extend(self.incomplete.range(self.lingered_before..).map(|(_, &(queue, _))| queue));
        self.lingered_before = self.next_id;
    }

    /// Ends the linger of the batches that are old enough, and returns when the next one will be.
    pub fn expire_linger(&mut self, now: Instant) -> Option<Instant> {
        for (id, &(queue, opened)) in self.incomplete.range(self.lingered_before..) {
            if now < opened + self.options.linger {
                return Some(opened + self.options.linger);
            }
            self.changed.push_back(queue);
            self.lingered_before = BatchId(id.0 + 1);
        }
        None
    }

    /// Takes a batch that is ready to be sent. Partitions take turns.
    pub fn take(&mut self) -> Option<(QueueId, ReadyBatch)> {
        let lingered_before = self.lingered_before;
        while let Some(id) = self.changed.pop_front() {
            if let Some(ready) = self.queue(id).take_ready(lingered_before) {
                self.changed.push_back(id);
                let likely = self.topics[id.topic].take_likely();
                return Some((id, ReadyBatch { likely, ..ready }));
            }
        }
        None
    }

    /// Completes the oldest in-flight batch of a queue. After a failure, the unsent batches behind
    /// it fail too.
    pub fn complete(&mut self, id: QueueId, result: Result<Delivered>) {
        let completion = self.queue(id).answered().expect("only a batch in flight is answered");
        self.changed.push_back(id);
        self.finish_batch(completion, result.clone());
        let Err(cause) = result else { return };
        if matches!(cause.kind(), ErrorKind::TopicNotFound | ErrorKind::TooLarge { .. }) {
            self.topics[id.topic].mark_stale();
        }
        for completion in self.queue(id).interrupt() {
            self.finish_batch(completion, Err(earlier_batch_failed(&cause)));
        }
        self.report(cause);
    }

    /// Makes the next flush fail with `error`, unless there is an earlier failure to report.
    pub fn report(&mut self, error: Error) {
        self.failure.get_or_init(|| error.clone());
        if self.options.stop_on_failure && self.stopped.is_none() {
            self.withdraw_all(&earlier_batch_failed(&error));
            self.stopped = Some(error);
        }
    }

    /// Fails every batch and every later record, because nothing will send them.
    pub fn abandon(&mut self) {
        let reason = "the producer's runtime has shut down";
        let unsent = ErrorKind::Unavailable.because(reason);
        self.withdraw_all(&unsent);
        while let Some((_, &(id, _))) = self.incomplete.first_key_value() {
            self.complete(id, Err(ErrorKind::OutcomeUnknown.because(reason)));
        }
        self.failure.get_or_init(|| unsent.clone());
        self.stopped.get_or_insert(unsent);
        self.is_abandoned = true;
    }

    fn withdraw_all(&mut self, error: &Error) {
        let queues: Vec<_> = self.incomplete.values().map(|&(queue, _)| queue).collect();
        for id in queues {
            for completion in self.queue(id).withdraw() {
                self.finish_batch(completion, Err(error.clone()));
            }
        }
        // No queue has a batch to send any more.
        self.changed.clear();
    }

    fn finish_batch(&mut self, completion: Completion, result: Result<Delivered>) {
        let count = match &result {
            Ok(_) => &mut self.tally.stored,
            Err(error) if error.retry() == Retry::MayDuplicate => &mut self.tally.unknown,
            Err(_) => &mut self.tally.failed,
        };
        *count += u64::from(completion.records);
        self.tally.pending -= u64::from(completion.records);
        self.used_bytes -= completion.charged_bytes;
        self.incomplete.remove(&completion.id);
        completion.outcome.set(result);
    }

    /// Closes every open batch, so that it is sent without waiting for the answers to earlier ones.
    pub fn close_all(&mut self) {
        for &(id, _) in self.incomplete.values() {
            self.topics[id.topic].queues[id.partition as usize].close();
            self.changed.push_back(id);
        }
    }

    pub fn begin_flush(&mut self) -> Flush {
        self.end_linger();
        Flush { before: self.next_id, failure: Arc::clone(&self.failure) }
    }

    /// Returns the result of `flush` once every batch from before it has completed.
    pub fn finish_flush(&mut self, flush: &Flush) -> Option<Result<()>> {
        if self.incomplete.range(..flush.before).next().is_some() {
            return None;
        }
        let Some(error) = flush.failure.get() else { return Some(Ok(())) };
        if self.stopped.is_none() && Arc::ptr_eq(&flush.failure, &self.failure) {
            self.failure = Arc::default();
        }
        Some(Err(error.clone()))
    }
}

/// The error for a batch that is not sent because an earlier batch of its partition failed.
pub(super) fn earlier_batch_failed(cause: &Error) -> Error {
    ErrorKind::EarlierBatchRefused
        .because(format!("the record was not sent, because an earlier one failed: {cause}"))
}
