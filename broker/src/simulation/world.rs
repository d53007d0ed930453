//! The state of one run, and what all steps share: checking an answer, waiting for an
//! acknowledgement, and updating the model afterwards.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_protocol::{ErrorKind, Result, Retry, Timestamp};
use tidelog_storage::disk::Clock;
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::log::LogId;

use super::clients::{
    CoordinatorRequest, IdempotentProducer, Member, Reader, Request, TransactionalClient,
};
use super::events::{Event, EventCounts};
use super::model::{Model, PartitionModel};
use super::plan::Plan;
use crate::Topic;
use crate::testing::{Accepted, Jobs, TestBroker};

pub const TOPICS: [&str; 2] = ["left", "right"];

/// Adds a line to the history, if one is kept.
macro_rules! note {
    ($world:expr, $($line:tt)*) => {
        if let Some(history) = &mut $world.history {
            history.add(&format!($($line)*));
        }
    };
}
pub(super) use note;

pub struct History {
    pub digest: crc32fast::Hasher,
    pub is_printed: bool,
}

impl History {
    pub fn add(&mut self, line: &str) {
        self.digest.update(line.as_bytes());
        if self.is_printed {
            println!("{line}");
        }
    }
}

pub struct World {
    pub rng: Rng,
    pub plan: Plan,
    pub model: Model,
    pub events: EventCounts,
    pub history: Option<History>,
    serial: u64,

    pub sim: Sim,
    pub broker: Option<Arc<TestBroker>>,
    pub is_starting: bool,
    pub jobs: Jobs,
    /// Background syncs do not run for this many more steps.
    pub stalled_for: u32,
    /// Whether the disk has had a fault other than a crash. If so, retriable errors are allowed.
    pub has_disk_faults: bool,
    pub is_damaged: bool,
    /// The latest time that the broker's clock has shown.
    pub latest: Timestamp,
    /// The broker's expiry time when it was last observed.
    expiry_time: Timestamp,

    pub awaited: Vec<(BoxFuture<'static, Result<()>>, Ack)>,
    /// The serials of the batches and bookmarks whose clients have had an acknowledgement.
    pub acknowledged: BTreeSet<u64>,
    pub producer_ids: BTreeSet<i64>,
    pub producers: [Option<IdempotentProducer>; 3],
    pub transactional_clients: [Option<TransactionalClient>; 3],
    pub members: [Option<Member>; 3],
    pub readers: [Option<Reader>; 3],
    /// Clients' requests that the network has delayed.
    pub delayed_requests: Vec<Request>,
    /// Copies of the coordinator's requests, which last as long as the broker's process.
    pub coordinator_requests: Vec<CoordinatorRequest>,
}

/// What the broker guarantees when it acknowledges a write.
#[derive(Clone, Copy, Debug)]
pub enum Ack {
    Batch { serial: u64, log: LogId, records: u32, end: u64, is_durable: bool },
    Bookmark { serial: u64 },
}

/// The outcome of a call, as its client understands it.
pub enum Answer<T> {
    Done(T),
    /// Nothing was changed.
    Refused(ErrorKind),
    Unknown,
}

impl<T> Answer<T> {
    pub fn done(self) -> Option<T> {
        if let Answer::Done(value) = self { Some(value) } else { None }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        self.and_then(|value| Answer::Done(change(value)))
    }

    pub fn and_then<U>(self, next: impl FnOnce(T) -> Answer<U>) -> Answer<U> {
        match self {
            Answer::Done(value) => next(value),
            Answer::Refused(kind) => Answer::Refused(kind),
            Answer::Unknown => Answer::Unknown,
        }
    }

    pub fn refusal(&self) -> Option<ErrorKind> {
        if let Answer::Refused(kind) = self { Some(*kind) } else { None }
    }
}

impl World {
    pub fn new(seed: u64, history: Option<History>) -> World {
        let mut rng = Rng::with_seed(seed);
        let (plan, sim) = (Plan::new(&mut rng), Sim::new(rng.u64(..)));
        let mut world = World {
            rng,
            plan,
            model: Model::default(),
            events: EventCounts::default(),
            history,
            serial: 0,
            latest: sim.now(),
            expiry_time: sim.now(),
            sim,
            broker: None,
            is_starting: false,
            jobs: Jobs::default(),
            stalled_for: 0,
            has_disk_faults: false,
            is_damaged: false,
            awaited: Vec::new(),
            acknowledged: BTreeSet::new(),
            producer_ids: BTreeSet::new(),
            producers: Default::default(),
            transactional_clients: Default::default(),
            members: Default::default(),
            readers: Default::default(),
            delayed_requests: Vec::new(),
            coordinator_requests: Vec::new(),
        };
        note!(world, "{:?}", world.plan);
        world
    }

    pub fn broker(&self) -> Arc<TestBroker> {
        self.broker.clone().expect("the broker runs")
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    pub fn any_log(&mut self) -> Option<LogId> {
        self.rng.choice(self.model.partitions.keys()).copied()
    }

    /// The partition's topic, unless that has been deleted.
    pub fn topic_of(&self, log: LogId) -> Option<Arc<Topic>> {
        self.broker.as_ref()?.topic_by_id(log.topic)
    }

    pub fn partition_model(&mut self, log: LogId) -> &mut PartitionModel {
        self.model.partitions.get_mut(&log).expect("its topic is in service")
    }

    /// Checks the `result` of a call. An error must be one of the `expected` kinds, or one that a
    /// disk fault explains.
    pub fn answer<T>(
        &mut self,
        call: impl Debug,
        result: Result<T>,
        expected: &[ErrorKind],
    ) -> Answer<T> {
        note!(self, "    {call:?}: {:?}", result.as_ref().map(drop).map_err(ToString::to_string));
        // A process that has died answers nothing.
        let is_dead = self.sim.is_halted();
        let error = match result {
            Ok(_) if is_dead => return Answer::Unknown,
            Ok(value) => return Answer::Done(value),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::Corrupt => {
                assert!(self.is_damaged, "9: nothing is damaged, but {call:?} says: {error}");
                self.events.count(Event::DamageReports);
            }
            _ if is_dead => {}
            kind if expected.contains(&kind) => {}
            kind if self.has_disk_faults
                && (is_retriable(kind) || kind == ErrorKind::OutcomeUnknown) => {}
            _ => panic!("11: {call:?} failed for no reason: {error}"),
        }
        match is_dead || error.retry() == Retry::MayDuplicate {
            true => Answer::Unknown,
            false => Answer::Refused(error.kind()),
        }
    }

    /// Makes the client wait for the commit of an `accepted` write, while other steps go on.
    pub fn wait_for<T: Send + 'static>(&mut self, accepted: Accepted<T>, ack: Ack) {
        self.awaited.push((accepted.committed().map(|result| result.map(drop)).boxed(), ack));
    }

    /// Updates the model from the broker's state, without changing the broker. Call it after every
    /// step.
    pub fn observe(&mut self) {
        let (broker, now) = (self.broker(), self.sim.now());
        self.latest = self.latest.max(broker.now());
        // A broker that distrusts the clock at start-up goes back to the time of the last
        // checkpoint.
        if std::mem::replace(&mut self.expiry_time, broker.services.partitions.expiry_time())
            > self.expiry_time
        {
            self.model
                .partitions
                .values_mut()
                .for_each(|partition_model| partition_model.mark_expiry_uncertain());
        }
        self.model.transactions.set_elapsed(self.sim.elapsed());
        let topics = TOPICS.map(|name| broker.topic_named(name));
        let is_served = |id| topics.iter().flatten().any(|topic| topic.def.id == id);
        self.model.partitions.retain(|log, _| is_served(log.topic));
        self.model.transactions.keep_only(|log| is_served(log.topic));
        for (name, topic) in TOPICS.into_iter().zip(&topics) {
            let has_changed = self.model.catalog.observe(name, topic.as_ref().map(|it| &it.def));
            let Some(topic) = topic else { continue };
            for log in (0..topic.def.partitions()).map(|partition| topic.log(partition)) {
                if has_changed {
                    let settings = topic.def.settings;
                    let partition_model = self.model.partitions.entry(log);
                    partition_model
                        .or_insert_with(|| PartitionModel::new(log, settings))
                        .configure(settings);
                    self.partition_model(log).first_producer_id = topic.def.first_producer_id();
                }
                if self.model.catalog.has_uncertain_change(name) {
                    self.partition_model(log).mark_expiry_uncertain();
                }
                self.observe_partition(topic, log);
                self.partition_model(log).apply_retention(now);
            }
        }
        self.collect_acknowledgements();
    }

    fn observe_partition(&mut self, topic: &Topic, log: LogId) {
        let epoch = match topic.epoch(log.partition) {
            Ok(epoch) => epoch,
            error => {
                self.answer("looking at a partition", error, &[]);
                return;
            }
        };
        let end_of = |epoch| topic.end_of_epoch(log.partition, epoch).expect("it can be read").0;
        let partition_model = self.model.partitions.get_mut(&log).expect("its topic is in service");
        if epoch != partition_model.epoch {
            let cut = if partition_model.epoch == 0 { 0 } else { end_of(partition_model.epoch) };
            note!(
                self,
                "    {log} had {} offsets, and begins epoch {epoch} at {cut}",
                partition_model.end
            );
            self.events.add(
                Event::RecoveriesWithoutARestart,
                partition_model.epoch > 0 && !self.is_starting,
            );
            let lost = partition_model.begin_epoch(epoch, cut, &mut self.model.transactions);
            self.events.add(Event::UnsyncedBatchesLost, lost);
        }
        partition_model.ends_at(end_of(epoch));
    }

    fn collect_acknowledgements(&mut self) {
        let mut arrived = Vec::new();
        self.awaited.retain_mut(|(accepted, ack)| {
            accepted.now_or_never().map(|result| arrived.push((*ack, result))).is_none()
        });
        for (ack, result) in arrived {
            // Deleting a topic leaves the outcome of its last writes unknown.
            let is_deleted = matches!(ack, Ack::Batch { log, .. } if self.topic_of(log).is_none());
            if is_deleted || self.answer(ack, result, &[]).done().is_none() {
                continue;
            }
            match ack {
                Ack::Batch { log, records, end, is_durable, .. } => {
                    self.partition_model(log).acknowledge(end, is_durable);
                    self.events.add(Event::AcknowledgedRecords, records);
                }
                Ack::Bookmark { serial } => {
                    self.model.bookmarks.require_durable(serial);
                    self.events.count(Event::AcknowledgedBookmarks);
                }
            }
            let (Ack::Batch { serial, .. } | Ack::Bookmark { serial }) = ack;
            if !self.chance(self.plan.lost_answers) {
                self.acknowledged.insert(serial);
            }
        }
    }
}

/// Whether a client retries a request that failed with this kind of error.
pub fn is_retriable(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unavailable | ErrorKind::DiskFull | ErrorKind::TransactionPending)
}
