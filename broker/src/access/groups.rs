//! Groups and bookmarks. A commit needs a right on its group, and `read` on each of its topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;
use tidelog_protocol::{ErrorKind, Resource, Result, Right};
use uuid::Uuid;

use super::Access;
use crate::broker::{
    Assignment, Awaited, Broker, Caller, DeletedGroup, GroupSummary, Listed, Move, NewBookmark,
    News, PendingCommit, Placed, Seek, SeekTo, Standing, Topic, Writer,
};
use tidelog_coordinator::group::classic::{Entered, Identity, Joined, Peer, Synced};
use tidelog_coordinator::group::{Bookmark, Committer, Group, Member, Poll, Profile};
use tidelog_storage::log::LogId;

impl Access {
    fn in_group<T>(
        &self,
        right: Right,
        group: &str,
        work: impl FnOnce(&Broker) -> Result<T>,
    ) -> Result<T> {
        self.require(right, Resource::Group, group)?;
        self.screen(work(self.broker()))
    }

    /// `topics` are those that it names. Its patterns will match only what the caller may read.
    fn subscribe(&self, profile: &mut Profile, topics: &[String]) -> Result<()> {
        profile.subscription.user = self.user_name().unwrap_or_default().to_owned();
        topics.iter().try_for_each(|name| self.require(Right::Read, Resource::Topic, name))
    }

    pub fn join(
        &self,
        group: &str,
        id: &str,
        mut profile: Profile,
    ) -> Result<PendingCommit<Assignment>> {
        let topics = profile.subscription.topics.clone();
        self.require(Right::Read, Resource::Group, group)?;
        self.subscribe(&mut profile, &topics)?;
        Ok(self.screen(self.broker().join(group, id, profile))?.map(|it| self.hide_grants(it)))
    }

    /// Only one who has taken another's id can have been given any that it may not see.
    fn hide_grants(&self, mut assignment: Assignment) -> Assignment {
        assignment.grants.retain(|grant| self.sees_topic(&grant.topic));
        assignment
    }

    pub fn heartbeat(
        &self,
        caller: &Caller,
        finishing: &BTreeSet<(&str, u32)>,
    ) -> Result<PendingCommit<News>> {
        let news =
            self.in_group(Right::Read, &caller.group, |it| it.heartbeat(caller, finishing))?;
        Ok(news.map(|news| match news {
            News::Changed(assignment) => News::Changed(self.hide_grants(assignment)),
            unchanged => unchanged,
        }))
    }

    pub fn newer_assignment(&self, caller: &Caller) -> Result<PendingCommit<Option<Assignment>>> {
        let newer = self.in_group(Right::Read, &caller.group, |it| it.newer_assignment(caller))?;
        Ok(newer.map(|newer| newer.map(|it| self.hide_grants(it))))
    }

    pub fn leave(&self, group: &str, id: &str, keep_place: bool) -> Result<PendingCommit<()>> {
        self.in_group(Right::Read, group, |it| it.leave(group, id, keep_place))
    }

    pub fn poll_group(&self, mut poll: Poll) -> Result<PendingCommit<Option<Member>>> {
        self.require(Right::Read, Resource::Group, &poll.group)?;
        self.subscribe(&mut poll.profile, poll.topics.as_deref().unwrap_or_default())?;
        self.screen(self.broker().poll_group(&poll))
    }

    pub fn new_member_id(&self, prefix: &str) -> String {
        self.broker().new_member_id(prefix)
    }

    pub fn invite(&self, who: &Identity, protocol_type: &str, peer: &Peer) -> Result<()> {
        self.in_group(Right::Read, &who.group, |it| it.invite(who, protocol_type, peer))
    }

    pub fn join_classic(
        &self,
        who: &Identity,
        is_new: bool,
        protocol_type: &str,
        peer: Peer,
    ) -> Result<PendingCommit<Entered>> {
        self.in_group(Right::Read, &who.group, |it| {
            it.join_classic(who, is_new, protocol_type, peer)
        })
    }

    pub fn joined(&self, who: &Identity) -> Result<PendingCommit<Awaited<Joined>>> {
        self.in_group(Right::Read, &who.group, |it| it.joined(who))
    }

    pub fn sync_classic(&self, who: &Identity, assignments: BTreeMap<String, Bytes>) -> Result<()> {
        self.in_group(Right::Read, &who.group, |it| it.sync_classic(who, assignments))
    }

    pub fn synced(&self, who: &Identity) -> Result<PendingCommit<Awaited<Synced>>> {
        self.in_group(Right::Read, &who.group, |it| it.synced(who))
    }

    pub fn beat_classic(&self, who: &Identity) -> Result<()> {
        self.in_group(Right::Read, &who.group, |it| it.beat_classic(who))
    }

    pub fn leave_classic(
        &self,
        group: &str,
        leavers: &[Identity],
    ) -> Result<PendingCommit<Vec<Result<()>>>> {
        self.in_group(Right::Read, group, |it| it.leave_classic(group, leavers))
    }

    fn require_commit<'a>(
        &self,
        group: &str,
        logs: impl IntoIterator<Item = &'a LogId>,
        writer: Option<&Writer>,
    ) -> Result<()> {
        writer.map_or(Ok(()), |it| self.require_claim(&it.claim))?;
        self.require(Right::Write, Resource::Group, group)?;
        self.require_on_logs(Right::Read, logs)
    }

    pub fn commit(
        &self,
        group: &str,
        member: Option<&str>,
        new: Vec<NewBookmark>,
        writer: Option<&Writer>,
    ) -> Result<PendingCommit<()>> {
        self.require_commit(
            group,
            &Vec::from_iter(new.iter().map(|it| it.topic.log(it.partition))),
            writer,
        )?;
        self.screen(self.broker().commit(group, member, new, writer))
    }

    pub fn commit_unchecked(
        &self,
        group: &str,
        committer: Committer,
        new: Vec<(LogId, Bookmark)>,
        writer: Option<&Writer>,
    ) -> Result<PendingCommit<()>> {
        self.require_commit(group, new.iter().map(|(log, _)| log), writer)?;
        self.screen(self.broker().commit_unchecked(group, committer, new, writer))
    }

    pub fn bookmarks(&self, group: &str) -> Result<PendingCommit<Vec<Placed>>> {
        let all = self.in_group(Right::Describe, group, |it| it.bookmarks(group))?;
        Ok(all.map(|all| self.hide_bookmarks(all)))
    }

    pub fn kafka_bookmarks(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
    ) -> Result<PendingCommit<Vec<Placed>>> {
        let all = self.in_group(Right::Describe, group, |it| it.kafka_bookmarks(group, member))?;
        Ok(all.map(|all| self.hide_bookmarks(all)))
    }

    fn hide_bookmarks(&self, mut all: Vec<Placed>) -> Vec<Placed> {
        all.retain(|it| self.sees_topic(&it.topic));
        all
    }

    pub fn unstable_bookmarks(&self, group: &str) -> Result<BTreeSet<LogId>> {
        self.in_group(Right::Describe, group, |it| it.unstable_bookmarks(group))
    }

    pub fn seek(&self, group: &str, topic: &Topic, seek: Seek) -> Result<Vec<Move>> {
        self.require(if seek.force { Right::Admin } else { Right::Write }, Resource::Group, group)?;
        self.require_on(Right::Read, topic)?;
        let to = match seek.to {
            SeekTo::Position(start) => start.position.to_string(),
            SeekTo::Shift(offsets) => format!("by {offsets:+}"),
            SeekTo::Offsets(offsets) => {
                let each = offsets.iter().map(|(partition, to)| format!("{partition}:{}", to.0));
                Vec::from_iter(each).join(",")
            }
        };
        let name = topic.def.name();
        let details = json!({ "group": group, "topic": name, "partitions": seek.partitions, "to": to, "force": seek.force });
        self.change_unless(seek.dry_run, "group.seek", details, |it| it.seek(group, topic, seek))
    }

    /// Deletes a group with its stream job's topics. The caller must be able to see all that goes.
    pub fn delete_group(&self, group: &str, dry_run: bool) -> Result<DeletedGroup> {
        self.require(Right::Delete, Resource::Group, group)?;
        let require_seen = |topic: &str| {
            if self.sees(Resource::Topic, topic) {
                return Ok(());
            }
            Err(ErrorKind::PermissionDenied { on: Resource::Topic }.because(format!(
                "cannot delete group {group:?}: it has bookmarks or a job's state in a topic on \
                 which user {:?} has no right; ask an admin",
                self.user_name().unwrap_or_default()
            )))
        };
        let job_topics = self.broker().job_topics(group);
        for topic in &job_topics {
            if self.sees(Resource::Topic, topic) {
                self.require(Right::Delete, Resource::Topic, topic)?;
            }
        }
        let details = json!({ "group": group, "job_topics": job_topics });
        self.change_unless(dry_run, "group.delete", details, |it| {
            job_topics.iter().try_for_each(|topic| require_seen(topic))?;
            it.delete_group(group, job_topics, dry_run, |topic| require_seen(topic.def.name()))
        })
    }

    /// Deletes the group's bookmarks on these topics. With none, it deletes the whole group.
    pub fn delete_bookmarks(&self, group: &str, topics: &[Arc<Topic>]) -> Result<DeletedGroup> {
        if topics.is_empty() {
            return self.delete_group(group, false);
        }
        self.require(Right::Delete, Resource::Group, group)?;
        let names = Vec::from_iter(topics.iter().map(|it| it.def.name()));
        let details = json!({ "group": group, "topics": names });
        self.change("group.delete", details, |it| it.delete_bookmarks(group, topics)?.sync())
            .map(|bookmarks| DeletedGroup { bookmarks, topics: Vec::new() })
    }

    pub fn erase_bookmarks(
        &self,
        group: &str,
        logs: &[LogId],
    ) -> Result<PendingCommit<BTreeSet<Uuid>>> {
        self.require(Right::Delete, Resource::Group, group)?;
        let details = json!({ "group": group, "partitions": logs.len() });
        self.change("group.delete", details, |it| it.erase_bookmarks(group, logs)?.sync())
            .map(PendingCommit::free)
    }

    pub fn list_groups(&self) -> Result<PendingCommit<Vec<GroupSummary>>> {
        let all = self.screen(self.check_login().and_then(|()| self.broker().list_groups()))?;
        Ok(all.map(|mut all| {
            all.retain(|group| self.sees(Resource::Group, &group.name));
            all.iter_mut().for_each(|it| it.topics.retain(|name| self.sees(Resource::Topic, name)));
            all
        }))
    }

    pub fn survey_groups<T>(
        &self,
        look: impl Fn(&str, &Group) -> T,
    ) -> Result<PendingCommit<Vec<T>>> {
        let look =
            |name: &str, group: &Group| self.sees(Resource::Group, name).then(|| look(name, group));
        let all =
            self.screen(self.check_login().and_then(|()| self.broker().survey_groups(look)))?;
        Ok(all.map(|all| all.into_iter().flatten().collect()))
    }

    pub fn group(&self, name: &str) -> Result<Group> {
        self.in_group(Right::Describe, name, |it| it.group(name)).map(|it| self.hide_topics(it))
    }

    pub fn find_group(&self, name: &str) -> Result<Option<Group>> {
        Ok(self
            .in_group(Right::Describe, name, |it| it.find_group(name))?
            .map(|it| self.hide_topics(it)))
    }

    /// Takes out the names of topics that the caller may not see. Their ids lead nowhere.
    fn hide_topics(&self, mut group: Group) -> Group {
        let is_seen = |name: &String| self.sees(Resource::Topic, name);
        group.members.values_mut().for_each(|it| it.profile.subscription.topics.retain(is_seen));
        let mut peers = std::mem::take(&mut group.classic.members);
        for peer in peers.values_mut() {
            let assigned = group.classic.assignment(peer).into_iter().map(|(name, _)| name);
            if !assigned.chain(group.classic.subscription(peer)).all(|name| is_seen(&name)) {
                peer.protocols.iter_mut().for_each(|it| it.metadata.clear());
                peer.assignment.clear();
            }
        }
        group.classic.members = peers;
        group
    }

    pub fn roster(&self, group: &Group) -> Vec<Listed> {
        self.broker().roster(group)
    }

    pub fn standings(&self, group: &Group) -> Vec<Standing> {
        self.broker().standings(group, |topic| self.sees_topic(topic))
    }
}
