//! Being a member of a group, in the native protocol or in one of Kafka's two. It needs `read` on the
//! group, and on each topic that the member names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidelog_coordinator::group::classic::{
    ClassicMember, Identity, JoinOutcome, JoinReply, SyncReply,
};
use tidelog_coordinator::group::{
    Bookmark, ConsumerHeartbeat, Group, Heartbeat, Member, MemberMetadata, Step,
};
use tidelog_protocol::{Resource, Result, Right};
use tidelog_storage::log::LogId;
use tokio::sync::oneshot;

use super::Access;
use crate::commit::PendingCommit;
use crate::groups::{Waiters, for_native_reader};
use crate::partitions::Topic;

/// The right to be a member of one group.
pub struct Membership<'a> {
    access: &'a Access,
    group: &'a str,
}

/// How a native member names itself in a heartbeat.
#[derive(Clone, Debug, Default)]
pub struct MemberRef {
    pub id: String,
    pub static_id: String,
    /// The latest version of its assignment that the member has acted on.
    pub version: u64,
}

pub enum HeartbeatReply {
    Changed(Assignment),
    /// `change` ends when the assignment may have changed. The member must be answered within
    /// `max_wait`, so that it can renew its session.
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

/// A reply, or else a receiver that ends when the reply may be ready.
pub type Awaited<T> = Result<T, oneshot::Receiver<()>>;

impl Access {
    pub fn member_of<'a>(&'a self, group: &'a str) -> Result<Membership<'a>> {
        self.require(Right::Read, Resource::Group, group)?;
        Ok(Membership { access: self, group })
    }

    /// An id that no member has had. It begins with as much of `prefix` as an id can hold.
    pub fn new_member_id(&self, prefix: &str) -> String {
        let prefix: String = prefix.chars().filter(|it| !it.is_control()).take(48).collect();
        format!("{prefix}-{}", self.broker().partitions.new_uuid())
    }
}

impl Membership<'_> {
    fn step<T>(&self, decide: impl FnOnce(&Group, &mut Step) -> Result<T>) -> PendingCommit<T> {
        self.access.screen_pending(self.access.broker().groups.step(self.group, decide))
    }

    fn read<T>(&self, read: impl FnOnce(&Group, &mut Waiters) -> Result<T>) -> PendingCommit<T> {
        self.access.screen_pending(self.access.broker().groups.read_or_wait(self.group, read))
    }

    fn user_name(&self) -> String {
        self.access.user_name().unwrap_or_default().to_owned()
    }

    /// Checks the right to the topics that a member names. Patterns need no check, because they match
    /// only what the member's user may read.
    fn require_read(&self, topics: &[String]) -> PendingCommit<()> {
        let require = |name: &String| self.access.require(Right::Read, Resource::Topic, name);
        PendingCommit::ready(topics.iter().try_for_each(require))
    }

    pub fn join(&self, id: &str, mut metadata: MemberMetadata) -> PendingCommit<Assignment> {
        metadata.subscription.user = self.user_name();
        self.require_read(&metadata.subscription.topics)
            .and_then(|()| self.step(|group, step| group.join(id, metadata, step)))
            .and_then(|()| self.read(|group, _| self.assignment(group, id)))
    }

    /// `finishing` names the revoked partitions that the member has not given up yet.
    pub fn heartbeat(
        &self,
        member: &MemberRef,
        finishing: &BTreeSet<(&str, u32)>,
    ) -> PendingCommit<HeartbeatReply> {
        let MemberRef { id, static_id, version } = member;
        let heard = self.step(|group, step| {
            group.check_not_replaced(id, static_id)?;
            let topics = step.topics;
            let is_finishing = &|log: LogId| {
                let name = topics.name_of(log.topic);
                name.is_some_and(|name| finishing.contains(&(name, log.partition)))
            };
            group.heartbeat(id, Heartbeat { version: *version, is_finishing }, step)
        });
        let reply = |group: &Group, waiters: &mut Waiters| {
            if let Some(assignment) = self.assignment_if_newer(group, member)? {
                return Ok(HeartbeatReply::Changed(assignment));
            }
            let max_wait = group.member(id)?.metadata.session_timeout() / 3;
            Ok(HeartbeatReply::Unchanged { change: waiters.add(id), max_wait })
        };
        // What the member knows already is committed, so a slow disk need not cost it its session.
        let reply = heard.and_then(|()| self.read(reply));
        reply.wait_only_if(|reply| matches!(reply, HeartbeatReply::Changed(_)))
    }

    /// The member's assignment, if that has changed. Unlike a heartbeat, this renews no session.
    pub fn newer_assignment(&self, member: &MemberRef) -> PendingCommit<Option<Assignment>> {
        self.read(|group, _| self.assignment_if_newer(group, member))
    }

    fn assignment_if_newer(&self, group: &Group, member: &MemberRef) -> Result<Option<Assignment>> {
        let MemberRef { id, static_id, version } = member;
        group.check_not_replaced(id, static_id)?;
        let has_changed = group.member(id)?.version != *version;
        has_changed.then(|| self.assignment(group, id)).transpose()
    }

    /// The member's assignment, without the topics that the caller may not see. A caller who gives
    /// the id of another user's member could otherwise learn their names.
    fn assignment(&self, group: &Group, id: &str) -> Result<Assignment> {
        let member = group.member(id)?;
        let grants = member.assigned().filter_map(|(log, lease)| {
            let topic = self.access.topic_by_id(log.topic)?;
            let replica = topic.replica(log.partition).ok()?;
            let bookmark =
                group.bookmarks.get(&log).and_then(|it| for_native_reader(replica, it.clone()));
            Some(Grant { topic, partition: log.partition, lease, bookmark })
        });
        let (version, expects_more) = (member.version, member.expects_more());
        Ok(Assignment { version, grants: grants.collect(), expects_more })
    }

    pub fn leave(&self, id: &str, keep_place: bool) -> PendingCommit<()> {
        self.step(|group, step| {
            group.leave(id, keep_place, step);
            Ok(())
        })
    }

    /// Handles a heartbeat of Kafka's consumer protocol. Returns the member, unless it has left.
    pub fn consumer_heartbeat(
        &self,
        mut request: ConsumerHeartbeat,
    ) -> PendingCommit<Option<Member>> {
        request.metadata.subscription.user = self.user_name();
        let heard = self
            .require_read(request.topics.as_deref().unwrap_or_default())
            .and_then(|()| self.step(|group, step| group.consumer_heartbeat(&request, step)));
        if request.is_leaving() {
            return heard.map(|()| None);
        }
        heard.and_then(|()| {
            self.step(|group, step| group.consumer_reply(&request.id, step).cloned().map(Some))
        })
    }

    /// Lets a newcomer join with the id in `who` for the next minute. It is not a member until then.
    pub fn reserve_classic_id(
        &self,
        who: &Identity,
        protocol_type: &str,
        member: &ClassicMember,
    ) -> PendingCommit<()> {
        let reserved = self.step(|group, step| {
            group.check_classic_join(who, protocol_type, member, step)?;
            self.access.broker().groups.new_member_ids.lock().add(self.group, &who.id, step.now)
        });
        reserved.wait_only_if(|()| false)
    }

    /// `is_new` says that the id was made up for this request. The reply comes from
    /// [`Membership::classic_join_reply`].
    pub fn classic_join(
        &self,
        who: &Identity,
        is_new: bool,
        protocol_type: &str,
        member: ClassicMember,
    ) -> PendingCommit<JoinOutcome> {
        let member = ClassicMember { user: self.user_name(), ..member };
        self.step(|group, step| {
            let is_reserved =
                self.access.broker().groups.new_member_ids.lock().take(self.group, &who.id);
            group.classic_join(who, is_new || is_reserved, protocol_type, member, step)
        })
    }

    pub fn classic_join_reply(&self, who: &Identity) -> PendingCommit<Awaited<JoinReply>> {
        self.read(|it, waiters| Ok(it.classic_join_reply(who)?.ok_or_else(|| waiters.add(&who.id))))
    }

    /// The reply comes from [`Membership::classic_sync_reply`].
    pub fn classic_sync(
        &self,
        who: &Identity,
        assignments: BTreeMap<String, Bytes>,
    ) -> PendingCommit<()> {
        self.step(|group, step| group.classic_sync(who, assignments, step)).wait_only_if(|()| false)
    }

    pub fn classic_sync_reply(&self, who: &Identity) -> PendingCommit<Awaited<SyncReply>> {
        self.read(|it, waiters| Ok(it.classic_sync_reply(who)?.ok_or_else(|| waiters.add(&who.id))))
    }

    pub fn classic_heartbeat(&self, who: &Identity) -> PendingCommit<()> {
        self.step(|group, step| group.classic_heartbeat(who, step)).wait_only_if(|()| false)
    }

    pub fn classic_leave(&self, leavers: &[Identity]) -> PendingCommit<Vec<Result<()>>> {
        self.step(|group, step| Ok(group.classic_leave(leavers, step)))
    }
}
