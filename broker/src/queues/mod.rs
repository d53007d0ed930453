//! The `Queues` service: it runs the queues' coordinator, and reads their topics for it.
//!
//! The coordinator's state says which records are open, and holds none of their bytes. So whatever needs a
//! record has three parts: look at the state, read the topic from its leader, and take a step. Only the
//! step is committed, and a worker hears of nothing before that.

mod dead_letters;
mod depth;
mod dispatch;
mod scan;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::queue::{
    Cursor, DEAD_LETTERS, Deadlines, Queue, QueueChange, QueueDef, Queues as State, Settlement,
    Step, dead_letter_topic,
};
use tidelog_protocol::{Error, ErrorKind, Position, Result, Retry, Timestamp};
use tidelog_storage::log::LogId;
use tokio::sync::Semaphore;

pub use dead_letters::StoreDeadLetters;
pub use depth::{Depth, QueueStatus, Thoroughness};
pub use dispatch::{Dispatched, Job, Wanted};
pub use scan::QueuedRecord;

use crate::background::BackgroundTask;
use crate::cluster::Watch;
use crate::commit::PendingCommit;
use crate::filter::Filter;
use crate::partitions::{Partitions, ReadFrom, Topic};
use crate::running_clock::RunningClock;
use crate::state_log::StateLog;
use crate::topics::Topics;
use scan::Source;

/// How often leases are looked at while there are any.
const TICK: Duration = Duration::from_millis(250);
/// How long a dead record waits for others to share its batch.
const DEAD_LETTER_LINGER: Duration = Duration::from_millis(20);
/// How many queues at a time may keep records that they have read and not yet delivered.
const MAX_READ_AHEADS: usize = 16;

pub struct Queues {
    log: StateLog<State>,
    partitions: Arc<Partitions>,
    topics: Arc<Topics>,
    /// Locked after the log's state.
    timeouts: Mutex<Timeouts>,
    /// By the queue's number, for each queue that has been used.
    runtimes: Mutex<BTreeMap<u64, Arc<Runtime>>>,
    read_aheads: Arc<Semaphore>,
    /// These two let the background tasks rest while the queues are idle.
    is_in_use: Watch<bool>,
    has_dead: Watch<bool>,
}

#[derive(Default)]
struct Timeouts {
    /// The log's epoch in which the deadlines were set.
    epoch: u64,
    clock: RunningClock,
    deadlines: Deadlines,
}

/// What a queue has only in memory.
#[derive(Default)]
struct Runtime {
    dispatcher: tokio::sync::Mutex<dispatch::Dispatcher>,
    watcher: tokio::sync::Mutex<waiting::Watcher>,
    dead_letter_producer: Mutex<Option<dead_letters::NextBatch>>,
    /// Why the last attempt to store dead letters has failed, if it will not pass by itself.
    dead_letter_failure: Mutex<Option<Error>>,
    /// Notified when a record may have become due, or the queue has been altered.
    changed: Event,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewQueue {
    pub name: String,
    pub topic: String,
    pub from: Position,
    pub is_ordered: bool,
    pub settings: QueueChange,
}

impl Queues {
    pub fn open(partitions: &Arc<Partitions>, topics: &Arc<Topics>) -> Arc<Queues> {
        Arc::new(Queues {
            log: StateLog::open(&partitions.storage, partitions.first_role(), LogId::QUEUES),
            partitions: partitions.clone(),
            topics: topics.clone(),
            timeouts: Mutex::default(),
            runtimes: Mutex::default(),
            read_aheads: Arc::new(Semaphore::new(MAX_READ_AHEADS)),
            is_in_use: Watch::default(),
            has_dead: Watch::default(),
        })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let soon_after = |flag: fn(&Queues) -> &Watch<bool>, pause| {
            let this = self.clone();
            move || {
                let this = this.clone();
                async move {
                    flag(&this).wait_for(|is_set| *is_set).await;
                    tokio::time::sleep(pause).await;
                }
            }
        };
        let store = |this: Arc<Self>| async move { this.store_dead_letters().await };
        vec![
            BackgroundTask::local("ending leases", Duration::from_secs(1), self, Queues::tick)
                .or_when(soon_after(|it| &it.is_in_use, TICK)),
            BackgroundTask::new("storing dead letters", Duration::from_secs(1), self, store)
                .or_when(soon_after(|it| &it.has_dead, DEAD_LETTER_LINGER)),
        ]
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    /// While a jump of the clock is in doubt this is the earlier time, so no record expires or is due early.
    fn now(&self) -> Timestamp {
        self.partitions.expiry_time()
    }

    fn step<T>(&self, decide: impl FnOnce(&State, &mut Step) -> Result<T>) -> PendingCommit<T> {
        self.log.update(|state, changes| {
            let (now, max_tracked) = (self.now(), self.partitions.settings.limits.queue_records);
            decide(state, &mut Step { now, max_tracked, changes })
        })
    }

    /// Takes a step whose outcome a client waits for.
    async fn commit<T>(&self, decide: impl FnOnce(&State, &mut Step) -> Result<T>) -> Result<T> {
        let epoch = self.log.epoch();
        let outcome = self.step(decide).committed().await;
        // A refusal writes nothing, so even a coordinator that has been replaced could give one.
        if let Some(cluster) = &self.partitions.cluster
            && outcome.as_ref().is_err_and(|error| error.retry() == Retry::Never)
        {
            Box::pin(cluster.confirm_epoch(LogId::QUEUES, epoch)).await?;
        }
        outcome
    }

    /// Looks at a queue, to decide what to do next. What it shows may not be committed yet.
    fn peek<T>(&self, number: u64, look: impl FnOnce(&State, &Queue) -> T) -> Result<T> {
        self.log.read(|state| Ok(look(state, state.numbered(number)?))).uncommitted()
    }

    fn runtime(&self, number: u64) -> Arc<Runtime> {
        self.runtimes.lock().entry(number).or_default().clone()
    }

    fn wake_workers(&self, number: u64) {
        self.runtimes.lock().get(&number).inspect(|it| _ = it.changed.notify(usize::MAX));
    }

    /// A queue's number and definition.
    pub async fn find(&self, name: &str) -> Result<(u64, QueueDef)> {
        let find = |state: &State| state.get(name).map(|it| (it.number, it.def.clone()));
        // Whatever is done with the queue is committed after its creation.
        match self.log.read(find).uncommitted() {
            Ok(found) => Ok(found),
            Err(_) => self.commit(|state, _| find(state)).await,
        }
    }

    fn topic_of(&self, def: &QueueDef) -> Result<Arc<Topic>> {
        self.partitions.topic_by_id(def.topic_id()).ok_or_else(|| {
            ErrorKind::TopicNotFound.because(format!(
                "queue {:?} reads topic {:?}, which has been deleted; delete the queue too",
                def.name, def.topic
            ))
        })
    }

    /// Where the records that a queue has under this partition number are, unless their topic is gone.
    fn source(&self, queue: &Queue, partition: u32) -> Option<Source> {
        if partition != DEAD_LETTERS {
            return Some(Source {
                topic: self.partitions.topic_by_id(queue.def.topic_id())?,
                partition,
            });
        }
        let id = uuid::Uuid::from_slice(&queue.cursor(DEAD_LETTERS).topic_id).ok()?;
        Some(Source { topic: self.partitions.topic_by_id(id)?, partition: 0 })
    }

    /// The definition and the cursors with which a queue would begin. This changes nothing.
    pub async fn plan(&self, new: &NewQueue, topic: &Topic) -> Result<(QueueDef, Vec<Cursor>)> {
        new.settings.filter.as_deref().map(Filter::parse).transpose()?;
        let def = QueueDef::new(&new.name, &new.topic, topic.def.id, new.is_ordered)?;
        let def = def.changed(&new.settings)?;
        self.commit(|state, _| state.check_vacant(&def.name)).await?;
        let dead_letters = dead_letter_topic(&def.name);
        if self.partitions.topic_named(&dead_letters).is_some_and(|it| it.def.settings.compact) {
            return Err(ErrorKind::InvalidSetting.because(format!(
                "topic {dead_letters:?} is compacted, and so cannot keep the queue's dead letters"
            )));
        }
        let from = ReadFrom { position: new.from, ..ReadFrom::default() };
        let mut cursors = Vec::new();
        for at in self.partitions.locate(topic, &[], from).await? {
            if at.offset > at.end {
                let (requested, start, end) = (at.offset, at.start, at.end);
                return Err(ErrorKind::OffsetOutOfRange { requested, start, end }.because(
                    format!(
                        "offset {requested} is past the end of partition {}, which is {end}",
                        at.partition
                    ),
                ));
            }
            cursors.push(Cursor {
                next: at.offset.max(at.start).0,
                epoch: at.epoch,
                ..Cursor::default()
            });
        }
        Ok((def, cursors))
    }

    pub async fn create(&self, def: &QueueDef, cursors: &[Cursor]) -> Result<()> {
        self.commit(|state, step| state.create(def, cursors, step)).await
    }

    pub async fn alter(&self, number: u64, change: &QueueChange) -> Result<()> {
        change.filter.as_deref().map(Filter::parse).transpose()?;
        self.commit(|state, step| state.numbered(number)?.alter(change, step)).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let delete = |state: &State, step: &mut Step| {
            state.get(name).inspect(|queue| queue.delete(step)).map(|queue| queue.number)
        };
        self.wake_workers(self.commit(delete).await?);
        self.is_in_use.set(true);
        Ok(())
    }

    /// Returns whether each settlement has taken effect, once that is committed.
    pub async fn settle(&self, number: u64, settlements: &[Settlement]) -> Result<Vec<bool>> {
        let settled = self.commit(|state, step| {
            let deadlines = &mut self.timeouts.lock().deadlines;
            state.numbered(number)?.settle(settlements, deadlines, step)
        });
        let settled = settled.await;
        self.note_change(number);
        settled
    }

    /// Has the queue deliver its dead letters again, and returns how many there are.
    pub async fn redrive(&self, number: u64, def: &QueueDef) -> Result<u64> {
        let Some(topic) = self.partitions.topic_named(&dead_letter_topic(&def.name)) else {
            return Ok(0);
        };
        let at = self.partitions.locate(&topic, &[0], ReadFrom::default()).await?.remove(0);
        let redrive = |state: &State, step: &mut Step| {
            Ok(state.numbered(number)?.redrive(topic.def.id, at.start..at.end, step))
        };
        self.commit(redrive).await.inspect(|_| self.wake_workers(number))
    }

    /// Tells the waiting workers and the background tasks that a queue's records have changed.
    fn note_change(&self, number: u64) {
        self.wake_workers(number);
        if !self.is_in_use.get() {
            self.is_in_use.set(true);
        }
        if self.peek(number, |_, queue| queue.dead_count() > 0) == Ok(true) {
            self.has_dead.set(true);
        }
    }

    /// Ends the leases that have run out, and lets go of what is no longer needed.
    fn tick(&self) -> Result<()> {
        self.is_in_use.set(false);
        // An outage was logged when it began, and the status shows it.
        if !self.log.is_active() {
            self.runtimes.lock().clear();
            return Ok(());
        }
        let changed = self.step(|state, step| {
            let Timeouts { epoch, clock, deadlines } = &mut *self.timeouts.lock();
            if std::mem::replace(epoch, self.log.epoch()) != *epoch {
                *deadlines = Deadlines::default();
            }
            self.runtimes.lock().retain(|number, runtime| {
                // This frees the memory of a queue whose workers have gone.
                let _ = runtime.dispatcher.try_lock().map(|mut it| it.drop_read_ahead());
                state.numbered(*number).is_ok()
            });
            if state.sweep(step) || state.iter().any(|queue| queue.leased_count() > 0) {
                self.is_in_use.set(true);
            }
            Ok(state.end_leases(deadlines, clock.read(self.partitions.env().clock.elapsed()), step))
        });
        changed.uncommitted()?.into_iter().for_each(|number| self.note_change(number));
        Ok(())
    }
}
