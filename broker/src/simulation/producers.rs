//! Plain and idempotent producers, and the way that every batch takes to its partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_protocol::batch::Producer;
use tidelog_protocol::{ErrorKind, Timestamp};

use super::model::{Content, Sent, TxnId};
use super::tally::Event;
use super::world::{Answer, Promise, World, is_passing, note};
use tidelog_storage::disk::Clock;
use tidelog_storage::log::LogId;

const MAX_IN_FLIGHT: usize = 5;

/// A producer that numbers its batches, and sends them again until they are acknowledged.
pub struct Idempotent {
    /// How it marks its first batch in a partition, and its next in each.
    first: Producer,
    next: BTreeMap<LogId, Producer>,
    /// From the oldest that is not acknowledged on.
    in_flight: Vec<Arc<Sent>>,
}

impl Idempotent {
    pub fn new(id: i64, epoch: i16) -> Idempotent {
        let first = Producer { id, epoch, sequence: 0 };
        Idempotent { first, next: BTreeMap::new(), in_flight: Vec::new() }
    }

    /// Its batches that are still to be acknowledged. Those for deleted topics are given up.
    pub fn unacknowledged(&mut self, world: &World) -> &[Arc<Sent>] {
        let is_done = |sent: &&Arc<Sent>| {
            world.acknowledged.contains(&sent.serial)
                || !world.model.ledgers.contains_key(&sent.log)
        };
        self.in_flight.drain(..self.in_flight.iter().take_while(is_done).count());
        &self.in_flight
    }

    /// A batch to send: a new one if there is room for it, or else one of those in flight.
    pub fn next_batch(&mut self, world: &mut World, txn: Option<TxnId>) -> Option<Arc<Sent>> {
        let in_flight = self.unacknowledged(world).len();
        if in_flight == MAX_IN_FLIGHT || (in_flight > 0 && world.chance(0.3)) {
            let index = if world.rng.bool() { 0 } else { world.rng.usize(..in_flight) };
            return Some(self.in_flight[index].clone());
        }
        let log = world.any_log()?;
        // Only a partition that has forgotten producers lets one leap to just short of the wrap.
        let cutoff = world.silence_cutoff();
        let is_unknown =
            world.topic_of(log)?.knows_producer(log.partition, self.first.id) == Ok(false);
        let may_leap = txn.is_none() && is_unknown && world.ledger(log).may_have_forgotten(cutoff);
        let next = self.next.entry(log).or_insert(self.first);
        if may_leap && !self.in_flight.iter().any(|sent| sent.log == log) {
            (next.epoch, next.sequence) = (next.epoch + 1, i32::MAX - world.rng.i32(0..3));
        }
        let sent = world.new_batch(log, *next, txn);
        next.sequence = next.sequence.wrapping_add(sent.count() as i32) & i32::MAX;
        self.in_flight.push(sent.clone());
        Some(sent)
    }

    /// Whether it can go on after this answer to `sent`.
    pub fn survives(&self, sent: &Sent, answer: &Answer<()>) -> bool {
        let is_oldest = self.in_flight.first().is_some_and(|it| it.serial == sent.serial);
        answer
            .refusal()
            .is_none_or(|kind| is_passing(kind) || (kind == ErrorKind::OutOfSequence && !is_oldest))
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
            self.producers[index] = id.map(|id| Idempotent::new(id, 0));
            return;
        };
        let survives = producer.next_batch(self, None).is_none_or(|sent| {
            let answer = self.send(&sent);
            producer.survives(&sent, &answer)
        });
        self.producers[index] = survives.then_some(producer);
    }

    /// Partitions may have forgotten the producers that have not written since this time.
    fn silence_cutoff(&self) -> Timestamp {
        self.latest.minus(self.plan.settings.producers.ttl)
    }

    pub fn new_batch(&mut self, log: LogId, producer: Producer, txn: Option<TxnId>) -> Arc<Sent> {
        let (serial, needs_key) = (self.next_serial(), self.ledger(log).settings.compact);
        let (rng, plan, now) = (&mut self.rng, &self.plan, self.sim.now());
        let count = rng.usize(1..4);
        let content = |_| {
            // One of the keys is empty, as are some values. Neither is null.
            let key = vec![b'k'; rng.u8(..plan.keys).into()];
            let value = vec![serial as u8; rng.usize(..plan.max_value_bytes)];
            Content {
                key: (needs_key || rng.u8(..50) > 0).then_some(key),
                value: (rng.u8(..6) > 0).then_some(value),
                event_time: Timestamp(now.0 + rng.i64(-5000..5000)),
            }
        };
        let records = (0..count).map(content).collect();
        Arc::new(Sent::new(serial, log, producer, txn, records, plan.compression))
    }

    /// Hands a batch to its partition, and judges what that does with it.
    pub fn send(&mut self, sent: &Arc<Sent>) -> Answer<()> {
        let (broker, log, cutoff) = (self.broker(), sent.log, self.silence_cutoff());
        let Some(topic) = self.topic_of(log) else { return Answer::Unknown };
        let Sent { serial, producer, txn, .. } = **sent;
        if topic.knows_producer(log.partition, producer.id) == Ok(false) {
            self.ledger(log).does_not_know(producer.id, cutoff);
        }
        let txn_ref = txn.map(|txn| self.model.transactions[txn].txn_ref.clone());
        // A batch in a transaction has been admitted just before.
        let writer = txn_ref.map(|txn_ref| crate::TxnProducer { txn_ref, adds_partition: false });
        let acknowledgement =
            crate::access::Acknowledgement { is_alone: serial % 4 == 0, ..Default::default() };
        let result =
            broker.append(&topic, log.partition, sent.batch(), writer.as_ref(), acknowledgement);
        let told = result.as_ref().ok().map(|held| *held.peek());
        note!(self, "    batch {serial} of {producer:?} in {txn:?} for {log}: {told:?}");
        let mut expected = vec![ErrorKind::OutOfSequence];
        let is_keyless = sent.records.iter().any(|record| record.key.is_none());
        expected.extend(is_keyless.then_some(ErrorKind::InvalidRecord));
        let answer = self.answer("appending", result, &expected);

        let (now, end) = (self.sim.now(), topic.end_of_epoch(log.partition, 0));
        let ledger = self.ledger(log);
        let is_durable = ledger.settings.sync || txn.is_some();
        if end.is_ok_and(|end| end.0 > ledger.end) {
            assert!(answer.refusal().is_none(), "4: batch {serial} was refused, but stored");
            ledger.stored(sent, told, now, cutoff);
            txn.inspect(|txn| self.model.transactions.store(*txn, serial));
            let wraps = producer.sequence.checked_add(sent.count() as i32).is_none();
            self.tally.add(Event::SequenceWraps, wraps);
        } else if let Some(told) = told {
            ledger.repeated(sent, told);
            self.tally.count(Event::RepeatedBatches);
        } else if answer.refusal() == Some(ErrorKind::OutOfSequence) {
            ledger.out_of_sequence(sent);
        }
        answer.map(|held| {
            txn.inspect(|txn| self.model.transactions.accept(*txn));
            let (records, end) = (sent.count(), held.peek().end().0);
            self.wait_for(held, Promise::Batch { serial, log, records, end, is_durable });
        })
    }
}
