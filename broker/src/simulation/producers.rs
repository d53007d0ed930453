//! Plain and idempotent producers, and the code that sends and checks every batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_protocol::batch::Producer;
use tidelog_protocol::{ErrorKind, Timestamp};
use tidelog_storage::disk::Clock;
use tidelog_storage::log::{LogId, MAX_IN_FLIGHT};

use super::clients::IdempotentProducer;
use super::events::Event;
use super::model::{SentBatch, SentRecord, TxnId};
use super::world::{Ack, Answer, World, is_retriable, note};

impl IdempotentProducer {
    pub fn new(id: i64, epoch: i16) -> IdempotentProducer {
        let first = Producer { id, epoch, sequence: 0 };
        IdempotentProducer { first, next: BTreeMap::new(), in_flight: Vec::new() }
    }

    /// The batches that are not acknowledged yet. Those for deleted topics are dropped.
    pub fn unacknowledged(&mut self, world: &World) -> &[Arc<SentBatch>] {
        let is_done = |sent: &&Arc<SentBatch>| {
            world.acknowledged.contains(&sent.serial)
                || !world.model.partitions.contains_key(&sent.log)
        };
        self.in_flight.drain(..self.in_flight.iter().take_while(is_done).count());
        &self.in_flight
    }

    /// A batch to send: a new one if there is room for it, or else one of those in flight.
    pub fn next_batch(&mut self, world: &mut World, txn: Option<TxnId>) -> Option<Arc<SentBatch>> {
        let in_flight = self.unacknowledged(world).len();
        if in_flight == MAX_IN_FLIGHT || (in_flight > 0 && world.chance(0.3)) {
            let index = if world.rng.bool() { 0 } else { world.rng.usize(..in_flight) };
            return Some(self.in_flight[index].clone());
        }
        let log = world.any_log()?;
        // Only a partition that has forgotten producers lets a producer skip ahead to just before
        // its sequence wraps.
        let cutoff = world.silence_cutoff();
        let is_unknown =
            world.topic_of(log)?.knows_producer(log.partition, self.first.id) == Ok(false);
        let may_skip_ahead =
            txn.is_none() && is_unknown && world.partition_model(log).may_have_forgotten(cutoff);
        let next = self.next.entry(log).or_insert(self.first);
        if may_skip_ahead && !self.in_flight.iter().any(|sent| sent.log == log) {
            (next.epoch, next.sequence) = (next.epoch + 1, i32::MAX - world.rng.i32(0..3));
        }
        let sent = world.new_batch(log, *next, txn);
        next.sequence = next.sequence.wrapping_add(sent.count() as i32) & i32::MAX;
        self.in_flight.push(sent.clone());
        Some(sent)
    }

    /// Whether the producer can go on after this answer to `sent`.
    pub fn can_continue(&self, sent: &SentBatch, answer: &Answer<()>) -> bool {
        let is_oldest = self.in_flight.first().is_some_and(|it| it.serial == sent.serial);
        answer.refusal().is_none_or(|kind| {
            is_retriable(kind) || (kind == ErrorKind::OutOfSequence && !is_oldest)
        })
    }
}

impl World {
    pub fn produce(&mut self) {
        let Some(log) = self.any_log() else { return };
        let sent = self.new_batch(log, Producer::NONE, None);
        self.send(&sent);
    }

    pub fn produce_idempotently(&mut self) {
        let index = self.rng.usize(..self.producers.len());
        let Some(mut producer) = self.producers[index].take() else {
            let id = self.broker().new_producer_id();
            let id = self.answer("asking for a producer id", id, &[]).done();
            id.inspect(|id| assert!(self.producer_ids.insert(*id), "5: id {id} is used again"));
            self.producers[index] = id.map(|id| IdempotentProducer::new(id, 0));
            return;
        };
        let can_continue = producer.next_batch(self, None).is_none_or(|sent| {
            let answer = self.send(&sent);
            producer.can_continue(&sent, &answer)
        });
        self.producers[index] = can_continue.then_some(producer);
    }

    /// Partitions may have forgotten the producers that have not written since this time.
    fn silence_cutoff(&self) -> Timestamp {
        self.latest.minus(self.plan.settings.producers.ttl)
    }

    pub fn new_batch(
        &mut self,
        log: LogId,
        producer: Producer,
        txn: Option<TxnId>,
    ) -> Arc<SentBatch> {
        let (serial, needs_key) = (self.next_serial(), self.partition_model(log).settings.compact);
        let (rng, plan, now) = (&mut self.rng, &self.plan, self.sim.now());
        let count = rng.usize(1..4);
        let content = |_| {
            // One of the keys is empty, as are some values. Neither is null.
            let key = vec![b'k'; rng.u8(..plan.keys).into()];
            let value = vec![serial as u8; rng.usize(..plan.max_value_bytes)];
            SentRecord {
                key: (needs_key || rng.u8(..50) > 0).then_some(key),
                value: (rng.u8(..6) > 0).then_some(value),
                event_time: Timestamp(now.0 + rng.i64(-5000..5000)),
            }
        };
        let records = (0..count).map(content).collect();
        Arc::new(SentBatch::new(serial, log, producer, txn, records, plan.compression))
    }

    /// Sends a batch to its partition, and checks what the partition does with it.
    pub fn send(&mut self, sent: &Arc<SentBatch>) -> Answer<()> {
        let (broker, log, cutoff) = (self.broker(), sent.log, self.silence_cutoff());
        let Some(topic) = self.topic_of(log) else { return Answer::Unknown };
        let SentBatch { serial, producer, txn, .. } = **sent;
        if topic.knows_producer(log.partition, producer.id) == Ok(false) {
            self.partition_model(log).check_forgotten(producer.id, cutoff);
        }
        let txn_ref = txn.map(|txn| self.model.transactions[txn].txn_ref.clone());
        // A batch in a transaction has been admitted just before.
        let writer = txn_ref.map(|txn_ref| crate::TxnProducer { txn_ref, adds_partition: false });
        let acknowledgement =
            crate::access::Acknowledgement { is_alone: serial % 4 == 0, ..Default::default() };
        let result =
            broker.append(&topic, log.partition, sent.batch(), writer.as_ref(), acknowledgement);
        let appended = result.as_ref().ok().map(|accepted| *accepted.peek());
        note!(self, "    batch {serial} of {producer:?} in {txn:?} for {log}: {appended:?}");
        let mut expected = vec![ErrorKind::OutOfSequence];
        let is_keyless = sent.records.iter().any(|record| record.key.is_none());
        expected.extend(is_keyless.then_some(ErrorKind::InvalidRecord));
        let answer = self.answer("appending", result, &expected);

        let (now, end) = (self.sim.now(), topic.end_of_epoch(log.partition, 0));
        let partition_model = self.partition_model(log);
        let is_durable = partition_model.settings.sync || txn.is_some();
        if end.is_ok_and(|end| end.0 > partition_model.end) {
            assert!(answer.refusal().is_none(), "4: batch {serial} was refused, but stored");
            partition_model.stored(sent, appended, now, cutoff);
            txn.inspect(|txn| self.model.transactions.store(*txn, serial));
            let wraps = producer.sequence.checked_add(sent.count() as i32).is_none();
            self.events.add(Event::SequenceWraps, wraps);
        } else if let Some(appended) = appended {
            partition_model.repeated(sent, appended);
            self.events.count(Event::RepeatedBatches);
        } else if answer.refusal() == Some(ErrorKind::OutOfSequence) {
            partition_model.out_of_sequence(sent);
        }
        answer.map(|accepted| {
            txn.inspect(|txn| self.model.transactions.accept(*txn));
            let (records, end) = (sent.count(), accepted.peek().end().0);
            self.wait_for(accepted, Ack::Batch { serial, log, records, end, is_durable });
        })
    }
}
