//! Runs the group coordinator: gives it the time and the topics, and wakes those who wait for news.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidelog_protocol::Result;
use tokio::sync::oneshot;

use super::bookmarks::for_native_reader;
use super::{Broker, PendingCommit, RunningClock, Topic};
use tidelog_coordinator::group::{Bookmark, Groups, Heartbeat, Profile, Sessions, TopicList, Turn};
use tidelog_storage::log::LogId;

/// The part of the coordinator's state that is not stored. It is locked inside the groups' log.
#[derive(Default)]
pub(super) struct Coordination {
    clock: RunningClock,
    sessions: Sessions,
    /// The epoch of the groups' log that `sessions` goes with.
    epoch: u64,
    topics: TopicList,
    /// One for each call that waits, by group and member id. Dropping one ends its wait.
    waiting: BTreeMap<(String, String), Vec<oneshot::Sender<()>>>,
}

/// Who a member says it is, and what it knows.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub group: String,
    pub id: String,
    pub static_id: String,
    /// The latest version of its assignment that it has acted on.
    pub version: u64,
}

pub enum News {
    Changed(Assignment),
    /// `change` ends when that may no longer be so. Nobody should wait longer than `max_wait`.
    Unchanged {
        change: oneshot::Receiver<()>,
        max_wait: Duration,
    },
}

pub struct Assignment {
    pub version: u64,
    pub grants: Vec<Grant>,
    pub expects_more: bool,
}

pub struct Grant {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub lease: u64,
    pub bookmark: Option<Bookmark>,
}

impl Broker {
    /// Lets the coordinator take one step, and stores what it decides.
    pub(super) fn coordinate<T>(
        &self,
        step: impl FnOnce(&Groups, &mut Turn) -> Result<T>,
    ) -> Result<PendingCommit<T>> {
        self.groups.update(|groups, changes| {
            let Coordination { clock, sessions, epoch, topics, waiting } =
                &mut *self.coordination.lock();
            // A recovery is like a restart: nobody could be heard, and changes may have been lost.
            let present = self.groups.epoch();
            if std::mem::replace(epoch, present) != present {
                *sessions = Sessions::default();
            }
            self.refresh_topic_list(topics);
            let mut turn = Turn {
                now: clock.read(self.env().clock.elapsed()),
                time_of_day: self.now(),
                topics,
                limits: &self.settings.limits,
                initial_rebalance_delay: self.settings.groups.initial_rebalance_delay,
                sessions,
                changes,
                woken: Vec::new(),
            };
            let value = step(groups, &mut turn)?;
            turn.woken.iter().for_each(|member| drop(waiting.remove(member)));
            Ok(value)
        })
    }

    pub fn join(
        &self,
        group: &str,
        id: &str,
        profile: Profile,
    ) -> Result<PendingCommit<Assignment>> {
        // Reading the assignment waits for the same sync.
        drop(self.coordinate(|groups, turn| groups.join(group, id, profile, turn))?);
        self.groups.read(|groups| self.assignment(groups, group, id))
    }

    /// `finishing` names the revoked partitions that the member has not given up yet.
    pub fn heartbeat(
        &self,
        caller: &Caller,
        finishing: &BTreeSet<(&str, u32)>,
    ) -> Result<PendingCommit<News>> {
        let Caller { group, id, static_id, version } = caller;
        let beaten = self.coordinate(|groups, turn| {
            groups.check_not_replaced(group, id, static_id)?;
            let topics = turn.topics;
            let is_finishing = &|log: LogId| {
                topics
                    .name_of(log.topic)
                    .is_some_and(|name| finishing.contains(&(name, log.partition)))
            };
            groups.heartbeat(group, id, Heartbeat { version: *version, is_finishing }, turn)
        });
        drop(beaten?);
        let news = self.groups.read(|groups| {
            if let Some(assignment) = self.newer(groups, caller)? {
                return Ok(News::Changed(assignment));
            }
            let max_wait = groups.member(group, id)?.profile.session_timeout() / 3;
            Ok(News::Unchanged { change: self.await_news(group, id), max_wait })
        })?;
        // What the member knows already is durable, so a slow disk need not cost it its session.
        Ok(if matches!(news.peek(), News::Unchanged { .. }) { news.waive() } else { news })
    }

    /// Ends when the coordinator next has news for the member. Call it while reading the groups.
    pub(super) fn await_news(&self, group: &str, id: &str) -> oneshot::Receiver<()> {
        let (changed, change) = oneshot::channel();
        let mut coordination = self.coordination.lock();
        let waiting = coordination.waiting.entry((group.to_owned(), id.to_owned())).or_default();
        waiting.retain(|earlier| !earlier.is_closed());
        waiting.push(changed);
        change
    }

    /// The member's assignment, if that has changed. Asking is no sign of life.
    pub fn newer_assignment(&self, caller: &Caller) -> Result<PendingCommit<Option<Assignment>>> {
        self.groups.read(|groups| self.newer(groups, caller))
    }

    fn newer(&self, groups: &Groups, caller: &Caller) -> Result<Option<Assignment>> {
        let Caller { group, id, static_id, version } = caller;
        groups.check_not_replaced(group, id, static_id)?;
        let has_changed = groups.member(group, id)?.version != *version;
        has_changed.then(|| self.assignment(groups, group, id)).transpose()
    }

    fn assignment(&self, groups: &Groups, group: &str, id: &str) -> Result<Assignment> {
        let (member, bookmarks) = (groups.member(group, id)?, &groups.existing(group)?.bookmarks);
        let grants = member.assigned().filter_map(|(log, lease)| {
            let topic = self.topic_by_id(log.topic)?;
            let replica = topic.replica(log.partition).ok()?;
            let bookmark =
                bookmarks.get(&log).and_then(|it| for_native_reader(replica, it.clone()));
            Some(Grant { topic, partition: log.partition, lease, bookmark })
        });
        let (version, expects_more) = (member.version, member.expects_more());
        Ok(Assignment { version, grants: grants.collect(), expects_more })
    }

    pub fn leave(&self, group: &str, id: &str, keep_place: bool) -> Result<PendingCommit<()>> {
        self.coordinate(|groups, turn| {
            groups.leave(group, id, keep_place, turn);
            Ok(())
        })
    }

    /// Evicts silent members, and shares out new partitions.
    pub(super) fn tend_groups(&self) -> Result<()> {
        // The outage was logged when it began, and the status shows it.
        if self.groups.outage().is_some() {
            return Ok(());
        }
        let ticked = self.coordinate(|groups, turn| {
            groups.tick(turn);
            Ok(())
        });
        ticked.map(drop)
    }
}
