//! Being a member of a group, in the native protocol or in one of Kafka's two. It needs `read` on the
//! group, and on each topic that the member names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidelog_coordinator::group::classic::{Entered, Identity, Joined, Peer, Synced};
use tidelog_coordinator::group::{Bookmark, Groups, Heartbeat, Member, Poll, Profile, Turn};
use tidelog_protocol::{Resource, Result, Right};
use tidelog_storage::log::LogId;
use tokio::sync::oneshot;

use super::Access;
use crate::commit::PendingCommit;
use crate::groups::for_native_reader;
use crate::partitions::Topic;

/// The right to be a member of one group.
pub struct Membership<'a> {
    access: &'a Access,
    group: &'a str,
}

/// Who a member says it is, and what it knows.
#[derive(Clone, Debug, Default)]
pub struct Caller {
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

/// An answer, or something that ends when it is worth asking again.
pub type Awaited<T> = Result<T, oneshot::Receiver<()>>;

impl Access {
    pub fn member_of<'a>(&'a self, group: &'a str) -> Result<Membership<'a>> {
        self.require(Right::Read, Resource::Group, group)?;
        Ok(Membership { access: self, group })
    }

    /// An id that no member has had, which begins with `prefix` if that suits an id.
    pub fn new_member_id(&self, prefix: &str) -> String {
        let prefix: String = prefix.chars().filter(|it| !it.is_control()).take(48).collect();
        format!("{prefix}-{}", self.broker().partitions.new_uuid())
    }
}

impl Membership<'_> {
    fn step<T>(&self, step: impl FnOnce(&Groups, &mut Turn) -> Result<T>) -> PendingCommit<T> {
        self.access.screen_pending(self.access.broker().groups.step(step))
    }

    fn read<T>(&self, read: impl FnOnce(&Groups) -> Result<T>) -> PendingCommit<T> {
        self.access.screen_pending(self.access.broker().groups.read(read))
    }

    /// Checks the right to the `topics` that a member names. Its patterns will match only what the
    /// caller may read.
    fn subscribe(&self, profile: &mut Profile, topics: &[String]) -> PendingCommit<()> {
        profile.subscription.user = self.access.user_name().unwrap_or_default().to_owned();
        let require = |name: &String| self.access.require(Right::Read, Resource::Topic, name);
        PendingCommit::ready(topics.iter().try_for_each(require))
    }

    /// Makes sure that a request is for the group whose right was checked.
    fn own<'a>(&self, who: &'a Identity) -> &'a Identity {
        assert_eq!(who.group, self.group, "the right was checked for another group");
        who
    }

    pub fn join(&self, id: &str, mut profile: Profile) -> PendingCommit<Assignment> {
        let topics = profile.subscription.topics.clone();
        self.subscribe(&mut profile, &topics)
            .and_then(|()| self.step(|groups, turn| groups.join(self.group, id, profile, turn)))
            .and_then(|_| self.read(|groups| self.assignment(groups, id)))
    }

    /// `finishing` names the revoked partitions that the member has not given up yet.
    pub fn heartbeat(
        &self,
        caller: &Caller,
        finishing: &BTreeSet<(&str, u32)>,
    ) -> PendingCommit<News> {
        let (group, Caller { id, static_id, version }) = (self.group, caller);
        let beaten = self.step(|groups, turn| {
            groups.check_not_replaced(group, id, static_id)?;
            let topics = turn.topics;
            let is_finishing = &|log: LogId| {
                let name = topics.name_of(log.topic);
                name.is_some_and(|name| finishing.contains(&(name, log.partition)))
            };
            groups.heartbeat(group, id, Heartbeat { version: *version, is_finishing }, turn)
        });
        let news = |groups: &Groups| {
            if let Some(assignment) = self.newer(groups, caller)? {
                return Ok(News::Changed(assignment));
            }
            let max_wait = groups.member(group, id)?.profile.session_timeout() / 3;
            let change = self.access.broker().groups.await_news(group, id);
            Ok(News::Unchanged { change, max_wait })
        };
        // What the member knows already is committed, so a slow disk need not cost it its session.
        beaten.and_then(|_| self.read(news)).wait_only_if(|news| matches!(news, News::Changed(_)))
    }

    /// The member's assignment, if that has changed. Asking is no sign of life.
    pub fn newer_assignment(&self, caller: &Caller) -> PendingCommit<Option<Assignment>> {
        self.read(|groups| self.newer(groups, caller))
    }

    fn newer(&self, groups: &Groups, caller: &Caller) -> Result<Option<Assignment>> {
        let Caller { id, static_id, version } = caller;
        groups.check_not_replaced(self.group, id, static_id)?;
        let has_changed = groups.member(self.group, id)?.version != *version;
        has_changed.then(|| self.assignment(groups, id)).transpose()
    }

    /// It leaves out the topics that the caller may not see, which only one who has taken another
    /// member's id can have been given.
    fn assignment(&self, groups: &Groups, id: &str) -> Result<Assignment> {
        let member = groups.member(self.group, id)?;
        let bookmarks = &groups.existing(self.group)?.bookmarks;
        let grants = member.assigned().filter_map(|(log, lease)| {
            let topic = self.access.topic_by_id(log.topic)?;
            let replica = topic.replica(log.partition).ok()?;
            let bookmark =
                bookmarks.get(&log).and_then(|it| for_native_reader(replica, it.clone()));
            Some(Grant { topic, partition: log.partition, lease, bookmark })
        });
        let (version, expects_more) = (member.version, member.expects_more());
        Ok(Assignment { version, grants: grants.collect(), expects_more })
    }

    pub fn leave(&self, id: &str, keep_place: bool) -> PendingCommit<()> {
        self.step(|groups, turn| {
            groups.leave(self.group, id, keep_place, turn);
            Ok(())
        })
    }

    /// Takes a heartbeat of Kafka's consumer protocol. Returns the member, unless it has left.
    pub fn poll(&self, mut poll: Poll) -> PendingCommit<Option<Member>> {
        assert_eq!(poll.group, self.group, "the right was checked for another group");
        let subscribed =
            self.subscribe(&mut poll.profile, poll.topics.as_deref().unwrap_or_default());
        let polled = subscribed.and_then(|()| self.step(|groups, turn| groups.poll(&poll, turn)));
        if poll.is_leaving() {
            return polled.map(|()| None);
        }
        polled.and_then(|()| {
            self.step(|groups, turn| groups.offer(self.group, &poll.id, turn).cloned().map(Some))
        })
    }

    /// Lets `who` join under its id for the next while, without making it a member yet.
    pub fn invite(&self, who: &Identity, protocol_type: &str, peer: &Peer) -> PendingCommit<()> {
        let invited = self.step(|groups, turn| {
            groups.check_candidate(self.own(who), protocol_type, peer, turn)?;
            turn.sessions.invite(&who.group, &who.id, turn.now)
        });
        invited.wait_only_if(|()| false)
    }

    /// What follows is told by [`Membership::joined`].
    pub fn join_classic(
        &self,
        who: &Identity,
        is_new: bool,
        protocol_type: &str,
        peer: Peer,
    ) -> PendingCommit<Entered> {
        self.step(|it, turn| it.join_classic(self.own(who), is_new, protocol_type, peer, turn))
    }

    pub fn joined(&self, who: &Identity) -> PendingCommit<Awaited<Joined>> {
        self.awaited(who, |groups| groups.joined(who))
    }

    /// What follows is told by [`Membership::synced`].
    pub fn sync_classic(
        &self,
        who: &Identity,
        assignments: BTreeMap<String, Bytes>,
    ) -> PendingCommit<()> {
        self.step(|groups, turn| groups.sync_classic(self.own(who), assignments, turn))
            .wait_only_if(|()| false)
    }

    pub fn synced(&self, who: &Identity) -> PendingCommit<Awaited<Synced>> {
        self.awaited(who, |groups| groups.synced(who))
    }

    fn awaited<T>(
        &self,
        who: &Identity,
        answer: impl FnOnce(&Groups) -> Result<Option<T>>,
    ) -> PendingCommit<Awaited<T>> {
        let (id, service) = (&self.own(who).id, &self.access.broker().groups);
        self.read(|groups| Ok(answer(groups)?.ok_or_else(|| service.await_news(self.group, id))))
    }

    pub fn beat_classic(&self, who: &Identity) -> PendingCommit<()> {
        self.step(|groups, turn| groups.beat_classic(self.own(who), turn)).wait_only_if(|()| false)
    }

    pub fn leave_classic(&self, leavers: &[Identity]) -> PendingCommit<Vec<Result<()>>> {
        self.step(|groups, turn| Ok(groups.leave_classic(self.group, leavers, turn)))
    }
}
