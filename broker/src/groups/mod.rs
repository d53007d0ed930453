//! The `Groups` service: it runs the group coordinator, which keeps groups' members and bookmarks.
//!
//! The coordinator is a state machine. This service gives it the time and the topics, stores what it
//! decides, and wakes the requests that wait for news of their group.

mod bookmarks;
mod lag;
mod roster;
mod seek;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidelog_coordinator::group::{Groups as State, Sessions, TopicList, Turn};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Error, Resource, Result, Right};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Admissions;
use tokio::sync::oneshot;

pub use bookmarks::{NewBookmark, Placed, for_native_reader, pulled_back};
pub use lag::{Progress, Standing};
pub use roster::Listed;
pub use seek::{Move, Seek, SeekTo};

use crate::accounts::{Accounts, Published};
use crate::background::BackgroundTask;
use crate::commit::PendingCommit;
use crate::partitions::Partitions;
use crate::running_clock::RunningClock;
use crate::state_log::StateLog;

pub struct Groups {
    log: StateLog<State>,
    partitions: Arc<Partitions>,
    accounts: Arc<Accounts>,
    /// Which producers may commit bookmarks in a transaction. It is locked before the log.
    pub admissions: RwLock<Admissions>,
    /// It is locked after the log.
    volatile: Mutex<Volatile>,
}

/// The part of the coordinator's state that is not stored.
#[derive(Default)]
struct Volatile {
    clock: RunningClock,
    sessions: Sessions,
    /// The epoch of the groups' log that `sessions` goes with.
    epoch: u64,
    topics: TopicList,
    /// One sender for each request that waits, by group and member id. Dropping it ends the wait.
    waiting: BTreeMap<(String, String), Vec<oneshot::Sender<()>>>,
}

impl Groups {
    pub fn open(partitions: &Arc<Partitions>, accounts: &Arc<Accounts>) -> Arc<Groups> {
        Arc::new(Groups {
            log: StateLog::open(&partitions.storage, LogId::BOOKMARKS),
            partitions: partitions.clone(),
            accounts: accounts.clone(),
            admissions: RwLock::default(),
            volatile: Mutex::default(),
        })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let expire = |this: Arc<Self>| async move { this.expire_bookmarks().await };
        vec![
            BackgroundTask::new("bookmark expiry", Duration::from_secs(1), self, expire),
            BackgroundTask::local("tending groups", Duration::from_millis(250), self, Groups::tick),
        ]
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    pub fn replica(&self) -> &Arc<Replica> {
        self.log.replica()
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> Result<T>) -> PendingCommit<T> {
        self.log.read(read)
    }

    /// Makes a change that needs neither the time nor the members' sessions.
    pub fn update<T>(
        &self,
        decide: impl FnOnce(&State, &mut Changes) -> Result<T>,
    ) -> PendingCommit<T> {
        self.log.update(decide)
    }

    /// Lets the coordinator take one step, and stores what it decides.
    pub fn step<T>(&self, step: impl FnOnce(&State, &mut Turn) -> Result<T>) -> PendingCommit<T> {
        self.log.update(|groups, changes| {
            let Volatile { clock, sessions, epoch, topics, waiting } = &mut *self.volatile.lock();
            // A recovery is like a restart: nobody could be heard, and changes may have been lost.
            let present = self.log.epoch();
            if std::mem::replace(epoch, present) != present {
                *sessions = Sessions::default();
            }
            self.refresh_topic_list(topics);
            let settings = &self.partitions.settings;
            let mut turn = Turn {
                now: clock.read(self.partitions.env().clock.elapsed()),
                time_of_day: self.partitions.now(),
                topics,
                limits: &settings.limits,
                initial_rebalance_delay: settings.groups.initial_rebalance_delay,
                sessions,
                changes,
                woken: Vec::new(),
            };
            let value = step(groups, &mut turn)?;
            turn.woken.iter().for_each(|member| drop(waiting.remove(member)));
            Ok(value)
        })
    }

    fn refresh_topic_list(&self, list: &mut TopicList) {
        let Published { accounts, version } = self.accounts.published();
        let version = version + self.partitions.topics_version();
        if list.version != version {
            let topics = self.partitions.topics();
            let all =
                topics.iter().map(|it| (it.def.name().to_owned(), it.def.id, it.def.partitions()));
            *list = TopicList::new(version, all).guarded_by(move |user, topic| {
                let allows = |user| accounts.allows(user, Right::Read, Resource::Topic, topic);
                accounts.is_open() || accounts.user(user).is_some_and(allows)
            });
        }
    }

    /// Ends when the coordinator next has news for the member. Call it while reading the groups.
    pub fn await_news(&self, group: &str, id: &str) -> oneshot::Receiver<()> {
        let (changed, change) = oneshot::channel();
        let mut volatile = self.volatile.lock();
        let waiting = volatile.waiting.entry((group.to_owned(), id.to_owned())).or_default();
        waiting.retain(|earlier| !earlier.is_closed());
        waiting.push(changed);
        change
    }

    /// Evicts silent members, and assigns new partitions.
    pub fn tick(&self) -> Result<()> {
        // The outage was logged when it began, and the status shows it.
        if self.outage().is_some() {
            return Ok(());
        }
        let ticked = self.step(|groups, turn| {
            groups.tick(turn);
            Ok(())
        });
        ticked.uncommitted()
    }
}
