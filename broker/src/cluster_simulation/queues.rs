//! A queue with a producer and two workers. Each record's value is its number.
//!
//! No record may be delivered once its acceptance has been acknowledged, none may be in the dead letters
//! twice, and each has to end up accepted or dead.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use tidelog_coordinator::catalog::NewTopic;
use tidelog_coordinator::queue::{Outcome, QueueChange, Settlement};
use tidelog_protocol::batch::Builder;
use tidelog_protocol::{ErrorKind, Position, Result};
use tidelog_storage::log::LogId;

use super::admin::owned;
use super::clients::is_passing;
use super::time::millis;
use super::world::{PATIENCE, World, note};
use crate::access::{Access, AppendOptions};
use crate::{BatchTarget, NewQueue, ReadFrom, Wanted};

const MAX_RECORDS: u32 = 30;

#[derive(Default)]
struct Ledger {
    /// Those whose append has been acknowledged.
    produced: BTreeSet<u32>,
    /// Those whose acceptance has been acknowledged, and those whose acceptance got no answer.
    accepted: BTreeSet<u32>,
    perhaps_accepted: BTreeSet<u32>,
    is_over: bool,
}

fn number_in(value: Option<&[u8]>) -> u32 {
    u32::from_be_bytes(
        value.and_then(|it| it.try_into().ok()).expect("14: a record has lost its value"),
    )
}

async fn append(access: Access, number: u32) -> Result<()> {
    let (topic, mut batch) = (access.topic("jobs", "")?, Builder::default());
    batch.push(
        access.now(),
        Some(&[number as u8 % 4]),
        Some(&number.to_be_bytes()),
        std::iter::empty(),
    );
    let batches = vec![(BatchTarget::partition(number % 2), batch.into_batch())];
    let written = access.write(&topic, None)?.append(batches, AppendOptions::default()).await;
    written.map_err(|rejection| rejection.error)?.committed().await.map(drop)
}

async fn dead_letters(access: Access) -> Result<Vec<u32>> {
    let (topic, mut from, mut numbers) =
        (access.topic("dlq.q", "")?, ReadFrom::default(), Vec::new());
    let source = access.read(&topic)?;
    loop {
        let fetched = source.fetch_from_leader(0, from, 1 << 20).await?;
        for entry in fetched.visible() {
            source.find_record(entry, |_, record| {
                numbers.push(number_in(record.value));
                None::<()>
            })?;
        }
        if fetched.next >= fetched.end {
            return Ok(numbers);
        }
        from = ReadFrom { position: Position::Offset(fetched.next), epoch: fetched.epoch, ..from };
    }
}

impl World {
    pub async fn use_a_queue(self: Rc<Self>) {
        self.create_queue().await;
        let ledger = RefCell::default();
        let produce_and_check = async {
            for number in (0..MAX_RECORDS).take_while(|_| !self.is_healed.get()) {
                let appended = self.call(self.any_machine(), |it| append(it, number)).await;
                RefCell::<Ledger>::borrow_mut(&ledger)
                    .produced
                    .extend(appended.ok().map(|()| number));
                self.sleep(1..600).await;
            }
            self.check_that_all_end(&ledger).await;
            ledger.borrow_mut().is_over = true;
        };
        tokio::join!(biased; produce_and_check, self.work(&ledger), self.work(&ledger));
    }

    async fn create_queue(&self) {
        let settings = owned(&[("segment.bytes", "1024")]);
        let topic = NewTopic { name: "jobs".into(), partitions: Some(2), replicas: None, settings };
        let (lease, backoff) = (Some(millis(1000)), Some(millis(100)));
        let settings = QueueChange { lease, max_attempts: Some(2), backoff, filter: None };
        let is_ordered = self.chance(0.5);
        let queue = NewQueue {
            name: "q".into(),
            topic: "jobs".into(),
            from: Position::Start,
            is_ordered,
            settings,
        };
        let attempt = || {
            let (topic, queue) = (topic.clone(), queue.clone());
            self.call(self.supposed_leader(LogId::QUEUES), |access| async move {
                access.create_topic(topic, true).await?;
                access.create_queue(queue).await.map(drop)
            })
        };
        if let Err(error) = self.retry("creating a queue", attempt).await {
            assert_eq!(error.kind(), ErrorKind::QueueExists, "{error}");
        }
    }

    async fn work(&self, ledger: &RefCell<Ledger>) {
        while !ledger.borrow().is_over {
            self.sleep(50..500).await;
            if let Err(error) = self.work_once(ledger).await {
                assert!(is_passing(&error), "14: a worker is refused: {error}");
            }
        }
    }

    async fn work_once(&self, ledger: &RefCell<Ledger>) -> Result<()> {
        let accepted = ledger.borrow().accepted.clone();
        let wanted = Wanted { records: self.between(1..4) as usize, bytes: 1 << 20 };
        let lease =
            move |access: Access| async move { Ok(access.lease("q", wanted).await?.2.jobs) };
        for job in self.impatiently(self.call(self.supposed_leader(LogId::QUEUES), lease)).await? {
            let number = number_in(job.record.value.as_deref());
            assert!(
                !accepted.contains(&number),
                "14: record {number} returns after its acceptance"
            );
            use Outcome::*;
            let outcome =
                self.pick(&[Accept, Accept, Accept, Accept, Release, Release, Reject, Renew]);
            let settlement =
                [Settlement { receipt: job.receipt.parse()?, outcome, error: String::new() }];
            let settle = |access: Access| async move { access.settle("q", &settlement).await };
            let settled =
                self.impatiently(self.call(self.supposed_leader(LogId::QUEUES), settle)).await;
            note!(
                self,
                "  attempt {} at record {number}: {outcome:?} gives {settled:?}",
                job.attempt
            );
            let ledger = &mut *ledger.borrow_mut();
            match (outcome, &settled) {
                (Accept, Ok(is_settled)) if is_settled[0] => {
                    assert!(
                        ledger.accepted.insert(number),
                        "14: record {number} is accepted twice"
                    );
                }
                (Accept, Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => {
                    ledger.perhaps_accepted.insert(number);
                }
                _ => {}
            }
            settled?;
        }
        Ok(())
    }

    async fn check_that_all_end(&self, ledger: &RefCell<Ledger>) {
        let mut deadline = self.now() + PATIENCE;
        loop {
            self.sleep(500..1000).await;
            if !self.is_healed.get() {
                deadline = self.now() + PATIENCE;
                continue;
            }
            let read = || self.call(self.any_machine(), dead_letters);
            let letters =
                self.retry("reading dead letters", read).await.expect("anyone may read them");
            let (dead, ledger) = (BTreeSet::from_iter(letters.iter().copied()), ledger.borrow());
            assert_eq!(dead.len(), letters.len(), "14: a dead letter is there twice: {letters:?}");
            assert!(
                dead.is_disjoint(&ledger.accepted),
                "14: an accepted record is dead: {letters:?}"
            );
            let ends = [&dead, &ledger.accepted, &ledger.perhaps_accepted];
            match ledger.produced.iter().find(|number| ends.iter().all(|it| !it.contains(number))) {
                Some(number) => assert!(self.now() < deadline, "14: record {number} never ends"),
                None => return,
            }
        }
    }
}
