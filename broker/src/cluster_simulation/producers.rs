//! Plain and idempotent producers, and the code that sends every batch.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tidelog_protocol::batch::{Batch, Producer};
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Appended;

use super::clients::is_passing;
use super::model::{SentBatch, Serial, TxnId};
use super::world::{World, note};
use crate::access::{Access, Acknowledgement, AppendOptions, Encoder, Written};
use crate::{BatchTarget, Pipeline, TxnProducer};

/// Numbers the batches of one producer id and epoch.
pub struct Sequences {
    first: Producer,
    next: BTreeMap<LogId, Producer>,
}

impl Sequences {
    pub fn new(id: i64, epoch: i16) -> Sequences {
        Sequences { first: Producer { id, epoch, sequence: 0 }, next: BTreeMap::new() }
    }

    /// Makes the producer's next `count` batches for `log`.
    pub fn batches(
        &mut self,
        world: &World,
        log: LogId,
        txn: Option<TxnId>,
        count: u64,
    ) -> Vec<Serial> {
        let next = self.next.entry(log).or_insert(self.first);
        let batch = |_| {
            let (producer, records) = (*next, world.any_records());
            next.sequence += records.len() as i32;
            world.new_batch(log, producer, txn, records)
        };
        (0..count).map(batch).collect()
    }
}

impl World {
    pub fn any_records(&self) -> Vec<(u8, Option<usize>)> {
        let record = |_| {
            (
                self.between(0..self.plan.keys.into()) as u8,
                (!self.chance(self.plan.tombstones)).then(|| self.between(0..100) as usize),
            )
        };
        (0..self.between(1..4)).map(record).collect()
    }

    pub fn new_batch(
        &self,
        log: LogId,
        producer: Producer,
        txn: Option<TxnId>,
        records: Vec<(u8, Option<usize>)>,
    ) -> Serial {
        let (made_at, batches) = (self.now(), &mut self.model.borrow_mut().batches);
        batches.push(SentBatch {
            log,
            producer,
            txn,
            records,
            made_at,
            attempts: 0,
            offset: None,
            acknowledged_at: None,
        });
        batches.len() - 1
    }

    /// Sends these batches down one connection without waiting for their answers, and returns where the
    /// last is stored, or else the first error.
    pub async fn send(
        self: &Rc<Self>,
        machine: usize,
        serials: &[Serial],
        txn: Option<&TxnProducer>,
    ) -> Result<Appended> {
        let (world, serials, txn) = (self.clone(), serials.to_vec(), txn.cloned());
        self.call(machine, |access| async move {
            let (pipeline, mut pending) = (Arc::new(Pipeline::default()), Vec::new());
            let needs_peers = world.needs_peers(machine, serials[0]);
            let run_len = if txn.is_none() && world.chance(0.5) { serials.len() } else { 1 };
            for run in serials.chunks(run_len) {
                match world.append(&access, run, txn.as_ref(), &pipeline).await {
                    Ok(written) => pending.extend(run.iter().copied().zip(written)),
                    Err(error) => pending.extend(run.iter().map(|it| (*it, Err(error.clone())))),
                }
                if pending.iter().any(|(_, written)| written.is_err()) {
                    break;
                }
            }
            let mut answers = Vec::new();
            for (serial, written) in pending {
                let answer = async { Result::<_>::Ok(written?.committed().await?[0].1) }.await;
                note!(
                    world,
                    "  batch {serial} for {} through m{machine}: {answer:?}",
                    world.model.borrow().batches[serial].log
                );
                match &answer {
                    Ok(appended) => {
                        world.check_acknowledgement(machine, serial, appended, needs_peers)
                    }
                    Err(error) => world.model.borrow_mut().append_failed(serial, error),
                }
                answers.push(answer);
            }
            answers.into_iter().reduce(Result::and).expect("it has sent some")
        })
        .await
    }

    /// Appends batches that have arrived together.
    async fn append(
        &self,
        access: &Access,
        serials: &[Serial],
        txn: Option<&TxnProducer>,
        pipeline: &Arc<Pipeline>,
    ) -> Result<Vec<Result<Written>>> {
        let log = self.model.borrow().batches[serials[0]].log;
        let encode = |serial: &Serial| {
            let batch = &mut self.model.borrow_mut().batches[*serial];
            batch.attempts += 1;
            Ok((BatchTarget::partition(log.partition), Batch::parse(batch.encode(*serial))?))
        };
        let batches = serials.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let topic = access
            .topic_by_id(log.topic)
            .ok_or_else(|| ErrorKind::TopicNotFound.because("no such topic"))?;
        let acknowledgement =
            Acknowledgement { is_waived: false, is_alone: false, pipeline: Some(pipeline) };
        let options = AppendOptions {
            encoder: Encoder::NativeClient,
            acknowledgement,
            likely_partitions: &[],
        };
        let writer = access.write(&topic, txn)?;
        Ok(match batches.len() {
            1 => vec![writer.append(batches, options).await.map_err(|it| it.error)],
            _ => writer.append_in_order(batches, options).await,
        })
    }

    /// Whether, as far as `machine` knows, one copy is not enough to commit the batch.
    fn needs_peers(&self, machine: usize, serial: Serial) -> bool {
        let log = self.model.borrow().batches[serial].log;
        let metadata = self.broker(machine).and_then(|it| Some(it.cluster()?.metadata()));
        metadata.is_some_and(|it| it.partition(log).is_some_and(|state| state.min_in_sync > 1))
    }

    fn check_acknowledgement(
        &self,
        machine: usize,
        serial: Serial,
        appended: &Appended,
        needed_peers: bool,
    ) {
        self.model.borrow_mut().acknowledged(serial, appended.base_offset, appended.epoch);
        let SentBatch { log, made_at, .. } = self.model.borrow().batches[serial];
        let is_cut_off = needed_peers
            && self.needs_peers(machine, serial)
            && self.is_isolated_since(machine, made_at);
        assert!(!is_cut_off, "12: m{machine} is cut off, and has acknowledged batch {serial}");

        let is_sync = self.model.borrow().topics[&log.topic].is_sync;
        let Some(state) = self.partition(log).filter(|_| is_sync) else { return };
        for other in self.all_machines().filter(|it| state.is_complete(self.node(*it))) {
            let marks = self.watermarks(other, log);
            assert!(
                !marks.serving || marks.durable >= appended.end(),
                "1: m{other} may lead {log}, and lacks batch {serial}"
            );
        }
    }

    /// Sends a producer's batches through any node until they are acknowledged, or their topic is gone.
    pub async fn send_until_stored(
        self: &Rc<Self>,
        serials: &[Serial],
        txn: Option<&TxnProducer>,
    ) -> Result<Option<Appended>> {
        let log = self.model.borrow().batches[serials[0]].log;
        let attempt = || async move {
            match self.partition(log) {
                Some(_) => {
                    self.impatiently(self.send(self.any_machine(), serials, txn)).await.map(Some)
                }
                None => Ok(None),
            }
        };
        self.retry(&format!("sending {serials:?} to {log}"), attempt).await
    }

    pub async fn new_producer(self: &Rc<Self>) -> Sequences {
        let attempt = || {
            self.call(self.any_machine(), |access| async move { access.new_producer_id().await })
        };
        let id =
            self.retry("asking for a producer id", attempt).await.expect("anyone may have one");
        assert!(
            self.model.borrow_mut().producer_ids.insert(id),
            "5: producer id {id} is given twice"
        );
        Sequences::new(id, 0)
    }

    pub async fn produce(self: Rc<Self>) {
        while let Some(log) = self.next_log().await {
            let batch = |_| self.new_batch(log, Producer::NONE, None, self.any_records());
            let serials = Vec::from_iter((0..self.between(1..3)).map(batch));
            if let Err(error) =
                self.impatiently(self.send(self.any_machine(), &serials, None)).await
            {
                assert!(is_passing(&error), "a plain producer is refused: {error}");
            }
        }
    }

    pub async fn produce_idempotently(self: Rc<Self>) {
        let mut producer = self.new_producer().await;
        while let Some(log) = self.next_log().await {
            let serials = producer.batches(&self, log, None, self.pick(&[1, 1, 2, 5]));
            let outcome = self.send_until_stored(&serials, None).await;
            let may_have_forgotten = self.may_have_forgotten_producers(log);
            match outcome {
                Ok(_) => {
                    let model = self.model.borrow();
                    let offsets =
                        serials.iter().filter_map(|it| model.batches[*it].acknowledged_at);
                    assert!(
                        may_have_forgotten || offsets.is_sorted(),
                        "7: batches {serials:?} are out of order"
                    );
                }
                Err(error) => {
                    assert!(
                        may_have_forgotten && error.kind() == ErrorKind::OutOfSequence,
                        "5: {serials:?} are refused: {error}"
                    );
                    producer = self.new_producer().await;
                }
            }
        }
    }

    /// Whether the log may no longer know what a producer has written to it.
    pub fn may_have_forgotten_producers(&self, log: LogId) -> bool {
        self.model.borrow_mut().log(log).may_have_lost
    }
}
