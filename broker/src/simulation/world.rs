//! Everything in one run, and what every step has in common: judging an answer, waiting for one,
//! and bringing the model up to date afterwards.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_protocol::{ErrorKind, Result, Retry, Timestamp};

use super::audit::Reader;
use super::groups::Member;
use super::model::{Ledger, Model};
use super::plan::Plan;
use super::producers::Idempotent;
use super::tally::{Event, Tally};
use super::transactors::{Request, Session};
use crate::Topic;
use crate::testing::Jobs;
use crate::testing::{Accepted, TestBroker};
use tidelog_storage::disk::Clock;
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::log::LogId;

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
    pub tally: Tally,
    pub history: Option<History>,
    serial: u64,

    pub sim: Sim,
    pub broker: Option<Arc<TestBroker>>,
    pub is_starting: bool,
    pub jobs: Jobs,
    /// For this many more steps, no sync in the background gets anywhere.
    pub stalled_for: u32,
    /// Whether the disk has had any fault but a crash, which excuses a passing error.
    pub is_troubled: bool,
    pub is_damaged: bool,
    /// The furthest that the clock has been.
    pub latest: Timestamp,
    /// The time that expiry went by when the broker was last observed.
    expiry_time: Timestamp,

    pub awaited: Vec<(BoxFuture<'static, Result<()>>, Promise)>,
    /// The serials of the batches and bookmarks whose clients have had an acknowledgement.
    pub acknowledged: BTreeSet<u64>,
    pub producer_ids: BTreeSet<i64>,
    pub producers: [Option<Idempotent>; 3],
    pub sessions: [Option<Session>; 3],
    pub members: [Option<Member>; 3],
    pub readers: [Option<Reader>; 3],
    /// Requests that the network is still holding on to.
    pub late: Vec<Request>,
    /// Copies of the coordinator's requests, which last as long as the broker's process.
    pub copied: Vec<super::late::CoordinatorRequest>,
}

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug)]
pub enum Promise {
    Batch { serial: u64, log: LogId, records: u32, end: u64, is_durable: bool },
    Bookmark { serial: u64 },
}

/// What a client makes of a call.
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
            tally: Tally::default(),
            history,
            serial: 0,
            latest: sim.now(),
            expiry_time: sim.now(),
            sim,
            broker: None,
            is_starting: false,
            jobs: Jobs::default(),
            stalled_for: 0,
            is_troubled: false,
            is_damaged: false,
            awaited: Vec::new(),
            acknowledged: BTreeSet::new(),
            producer_ids: BTreeSet::new(),
            producers: Default::default(),
            sessions: Default::default(),
            members: Default::default(),
            readers: Default::default(),
            late: Vec::new(),
            copied: Vec::new(),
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
        self.rng.choice(self.model.ledgers.keys()).copied()
    }

    /// The partition's topic, unless that has been deleted.
    pub fn topic_of(&self, log: LogId) -> Option<Arc<Topic>> {
        self.broker.as_ref()?.topic_by_id(log.topic)
    }

    pub fn ledger(&mut self, log: LogId) -> &mut Ledger {
        self.model.ledgers.get_mut(&log).expect("its topic is in service")
    }

    /// Judges the `result` of a call. Besides those that a troubled disk excuses, only the
    /// `expected` errors may come.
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
                self.tally.count(Event::DamageReports);
            }
            _ if is_dead => {}
            kind if expected.contains(&kind) => {}
            kind if self.is_troubled && (is_passing(kind) || kind == ErrorKind::OutcomeUnknown) => {
            }
            _ => panic!("11: {call:?} failed for no reason: {error}"),
        }
        match is_dead || error.retry() == Retry::MayDuplicate {
            true => Answer::Unknown,
            false => Answer::Refused(error.kind()),
        }
    }

    /// Has the client wait for `held`, while other steps go on.
    pub fn wait_for<T: Send + 'static>(&mut self, held: Accepted<T>, promise: Promise) {
        self.awaited.push((held.committed().map(|result| result.map(drop)).boxed(), promise));
    }

    /// Brings the model up to date, as is due after every step. None of this changes the broker.
    pub fn observe(&mut self) {
        let (broker, now) = (self.broker(), self.sim.now());
        self.latest = self.latest.max(broker.now());
        // A start that doubts the clock goes back to the time of the last checkpoint.
        if std::mem::replace(&mut self.expiry_time, broker.services.partitions.expiry_time())
            > self.expiry_time
        {
            self.model.ledgers.values_mut().for_each(|ledger| ledger.doubt_expiry());
        }
        self.model.transactions.set_elapsed(self.sim.elapsed());
        let topics = TOPICS.map(|name| broker.topic_named(name));
        let is_served = |id| topics.iter().flatten().any(|topic| topic.def.id == id);
        self.model.ledgers.retain(|log, _| is_served(log.topic));
        self.model.transactions.keep_only(|log| is_served(log.topic));
        for (name, topic) in TOPICS.into_iter().zip(&topics) {
            let has_changed = self.model.catalog.observe(name, topic.as_ref().map(|it| &it.def));
            let Some(topic) = topic else { continue };
            for log in (0..topic.def.partitions()).map(|partition| topic.log(partition)) {
                if has_changed {
                    let settings = topic.def.settings;
                    let ledger = self.model.ledgers.entry(log);
                    ledger.or_insert_with(|| Ledger::new(log, settings)).configure(settings);
                    self.ledger(log).first_producer_id = topic.def.first_producer_id();
                }
                if self.model.catalog.is_in_doubt(name) {
                    self.ledger(log).doubt_expiry();
                }
                self.observe_partition(topic, log);
                self.ledger(log).age(now);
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
        let ledger = self.model.ledgers.get_mut(&log).expect("its topic is in service");
        if epoch != ledger.epoch {
            let cut = if ledger.epoch == 0 { 0 } else { end_of(ledger.epoch) };
            note!(self, "    {log} had {} offsets, and begins epoch {epoch} at {cut}", ledger.end);
            self.tally.add(Event::RecoveriesWithoutARestart, ledger.epoch > 0 && !self.is_starting);
            let lost = ledger.begin_epoch(epoch, cut, &mut self.model.transactions);
            self.tally.add(Event::UnsyncedBatchesLost, lost);
        }
        ledger.ends_at(end_of(epoch));
    }

    fn collect_acknowledgements(&mut self) {
        let mut arrived = Vec::new();
        self.awaited.retain_mut(|(held, promise)| {
            held.now_or_never().map(|result| arrived.push((*promise, result))).is_none()
        });
        for (promise, result) in arrived {
            // Deleting a topic leaves the outcome of its last writes unknown.
            let is_moot =
                matches!(promise, Promise::Batch { log, .. } if self.topic_of(log).is_none());
            if is_moot || self.answer(promise, result, &[]).done().is_none() {
                continue;
            }
            match promise {
                Promise::Batch { log, records, end, is_durable, .. } => {
                    self.ledger(log).acknowledge(end, is_durable);
                    self.tally.add(Event::AcknowledgedRecords, records);
                }
                Promise::Bookmark { serial } => {
                    self.model.bookmarks.promise(serial);
                    self.tally.count(Event::AcknowledgedBookmarks);
                }
            }
            let (Promise::Batch { serial, .. } | Promise::Bookmark { serial }) = promise;
            if !self.chance(self.plan.lost_answers) {
                self.acknowledged.insert(serial);
            }
        }
    }
}

/// Whether a client that is refused so tries the same again.
pub fn is_passing(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unavailable | ErrorKind::DiskFull | ErrorKind::TransactionPending)
}
