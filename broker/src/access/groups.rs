//! Looking at groups, and the changes that an operator makes to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tidelog_coordinator::group::{Bookmark, Bookmarks, Group, GroupState};
use tidelog_protocol::{ErrorKind, Resource, Result, Right, job_topics};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::Access;
use crate::commit::PendingCommit;
use crate::groups::{
    Groups, MemberDescription, Move, PartitionBookmark, PartitionLag, Seek, SeekTo,
    for_native_reader,
};
use crate::partitions::Topic;

/// The right to look at one group. The view leaves out the topics that the caller may not see.
pub struct GroupView<'a> {
    access: &'a Access,
    name: &'a str,
}

pub struct GroupSummary {
    pub name: String,
    pub state: GroupState,
    pub members: usize,
    pub topics: BTreeSet<String>,
}

/// What was deleted with a group, or would be in a dry run.
pub struct DeletedGroup {
    pub bookmarks: usize,
    /// The topics in which its stream job kept its state, by name.
    pub topics: Vec<String>,
}

impl GroupView<'_> {
    /// The group, or an error that suggests which name was meant.
    pub async fn describe(&self) -> Result<Group> {
        let group = self.groups().or_not_found(self.name, self.copy());
        Ok(self.hide_topics(self.access.screen(group.committed().await)?))
    }

    pub async fn find(&self) -> Result<Option<Group>> {
        Ok(self.access.screen(self.copy().committed().await)?.map(|group| self.hide_topics(group)))
    }

    fn copy(&self) -> PendingCommit<Option<Group>> {
        self.groups().read(self.name, |it| Ok(it.exists().then(|| it.clone())))
    }

    /// Removes the names of topics that the caller may not see. Their ids stay, since the caller
    /// cannot look those up.
    fn hide_topics(&self, mut group: Group) -> Group {
        let is_seen = |name: &String| self.access.sees(Resource::Topic, name);
        group.members.values_mut().for_each(|it| it.metadata.subscription.topics.retain(is_seen));
        let mut members = std::mem::take(&mut group.classic.members);
        for member in members.values_mut() {
            let assigned = group.classic.assignment(member).into_iter().map(|it| it.topic);
            if !assigned.chain(group.classic.subscription(member)).all(|name| is_seen(&name)) {
                member.protocols.iter_mut().for_each(|protocol| protocol.metadata.clear());
                member.assignment.clear();
            }
        }
        group.classic.members = members;
        group
    }

    /// The group's bookmarks, by topic name and partition. A group that does not exist has none.
    pub fn bookmarks(&self) -> PendingCommit<Vec<PartitionBookmark>> {
        self.visible(self.groups().stored_bookmarks(self.name), for_native_reader)
    }

    /// The group's bookmarks as Kafka's clients see them, negative offsets included. A `member` of
    /// the consumer protocol gives its id and epoch, and is refused if it has lost its place.
    pub fn kafka_bookmarks(
        &self,
        member: Option<(&str, i32)>,
    ) -> PendingCommit<Vec<PartitionBookmark>> {
        let stored = self.groups().read(self.name, |group| {
            member.map_or(Ok(()), |(id, epoch)| group.check_consumer_fetch(id, epoch))?;
            Ok(group.bookmarks.clone())
        });
        self.visible(stored, |_, bookmark| Some(bookmark))
    }

    /// Finds each bookmark's topic, and leaves out those that the caller may not see.
    fn visible(
        &self,
        stored: PendingCommit<Bookmarks>,
        interpret: impl Fn(&Replica, Bookmark) -> Option<Bookmark>,
    ) -> PendingCommit<Vec<PartitionBookmark>> {
        self.access.screen_pending(stored).map(|all| {
            let mut located = self.groups().locate(all, interpret);
            located.retain(|entry| self.access.sees_topic(&entry.topic));
            located
        })
    }

    fn groups(&self) -> &Groups {
        &self.access.broker().groups
    }

    /// The partitions whose bookmarks a transaction may yet move. Any other partition's bookmark is
    /// stable if it is read after this call.
    pub fn unstable_bookmarks(&self) -> PendingCommit<BTreeSet<LogId>> {
        self.access.screen_pending(self.groups().read(self.name, |it| Ok(it.unstable_partitions())))
    }
}

impl Access {
    pub fn group<'a>(&'a self, name: &'a str) -> Result<GroupView<'a>> {
        self.require(Right::Describe, Resource::Group, name)?;
        Ok(GroupView { access: self, name })
    }

    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>> {
        self.map_groups(|group| {
            let topics = self.broker().groups.topics_of(group);
            let seen = topics.iter().filter(|topic| self.sees_topic(topic));
            let topics = seen.map(|topic| topic.def.name().to_owned()).collect();
            let name = group.name.clone();
            GroupSummary { name, state: group.state(), members: group.size(), topics }
        })
        .await
    }

    /// Applies `map` to each group that the caller may see, in the order of their names.
    pub async fn map_groups<T>(&self, map: impl Fn(&Group) -> T) -> Result<Vec<T>> {
        self.screen(self.check_login())?;
        let groups = &self.broker().groups;
        let all =
            groups.read_all(|group| self.sees(Resource::Group, &group.name).then(|| map(group)));
        self.screen(all.committed().await)
    }

    pub fn describe_members(&self, group: &Group) -> Vec<MemberDescription> {
        self.broker().groups.describe_members(group)
    }

    pub async fn partition_lags(&self, group: &Group) -> Vec<PartitionLag> {
        self.broker().groups.partition_lags(group, |topic| self.sees_topic(topic)).await
    }

    pub async fn seek(&self, group: &str, topic: &Topic, seek: Seek<'_>) -> Result<Vec<Move>> {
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
        let (name, dry_run) = (topic.def.name(), seek.dry_run);
        let details = json!({ "group": group, "topic": name, "partitions": seek.partitions, "to": to, "force": seek.force });
        let moves = self.broker().groups.seek(group, topic, seek).await;
        self.audited_unless(dry_run, "group.seek", details, moves)
    }

    /// Deletes a group with its stream job's topics. The caller must be able to see all that goes.
    pub async fn delete_group(&self, group: &str, dry_run: bool) -> Result<DeletedGroup> {
        self.require(Right::Delete, Resource::Group, group)?;
        let topics = self.broker().partitions.topics();
        let names = topics.iter().map(|topic| topic.def.name().to_owned());
        let job_topics = Vec::from_iter(names.filter(|it| job_topics::group_of(it) == Some(group)));
        for topic in job_topics.iter().filter(|topic| self.sees(Resource::Topic, topic)) {
            self.require(Right::Delete, Resource::Topic, topic)?;
        }
        let details = json!({ "group": group, "job_topics": job_topics });
        let deleted = self.delete_with_topics(group, job_topics, dry_run).await;
        self.audited_unless(dry_run, "group.delete", details, deleted)
    }

    /// The group goes first, because that is refused while its job runs. If the rest is cut short,
    /// the job refuses the state that is left, and another call deletes it.
    async fn delete_with_topics(
        &self,
        group: &str,
        job_topics: Vec<String>,
        dry_run: bool,
    ) -> Result<DeletedGroup> {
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
        job_topics.iter().try_for_each(|topic| require_seen(topic))?;
        let broker = self.broker();
        let deleted = broker.groups.step(group, |group, step| {
            if !group.exists() {
                return Ok((!job_topics.is_empty()).then_some(0));
            }
            let ids = group.bookmarked_topics().into_iter();
            let mut topics = ids.filter_map(|id| broker.partitions.topic_by_id(id));
            topics.try_for_each(|topic| require_seen(topic.def.name()))?;
            match dry_run {
                true => group.check_empty().map(|()| Some(group.bookmarks.len())),
                false => group.delete(&BTreeSet::new(), step).map(Some),
            }
        });
        let bookmarks = broker.groups.or_not_found(group, deleted).committed().await?;
        if !dry_run {
            tracing::info!(group, bookmarks, "deleted a group");
            for topic in &job_topics {
                match broker.topics.delete(topic).await {
                    Err(error) if error.kind() == ErrorKind::TopicNotFound => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(DeletedGroup { bookmarks, topics: job_topics })
    }

    /// Deletes the group's bookmarks on these topics. With none, it deletes the whole group.
    pub async fn delete_bookmarks(
        &self,
        group: &str,
        topics: &[Arc<Topic>],
    ) -> Result<DeletedGroup> {
        if topics.is_empty() {
            return self.delete_group(group, false).await;
        }
        self.require(Right::Delete, Resource::Group, group)?;
        let names = Vec::from_iter(topics.iter().map(|topic| topic.def.name()));
        let details = json!({ "group": group, "topics": names });
        let deleted = self.broker().groups.delete_bookmarks(group, topics).committed().await;
        let bookmarks = self.audited("group.delete", details, deleted)?;
        Ok(DeletedGroup { bookmarks, topics: Vec::new() })
    }

    /// Deletes bookmarks, except on topics that the group's members read. Returns those topics.
    pub async fn erase_bookmarks(&self, name: &str, logs: &[LogId]) -> Result<BTreeSet<Uuid>> {
        self.require(Right::Delete, Resource::Group, name)?;
        let groups = &self.broker().groups;
        let erased = groups.step_existing(name, |group, step| {
            // The broker cannot tell what members of another protocol type read.
            if !group.classic.has_consumers() && !group.is_broker_assigned() {
                group.check_empty()?;
            }
            let read = groups.topics_read_by(group);
            let unread = BTreeSet::from_iter(logs.iter().filter(|log| !read.contains(&log.topic)));
            group.erase(|log| unread.contains(log), step);
            Ok(read)
        });
        let details = json!({ "group": name, "partitions": logs.len() });
        self.audited("group.delete", details, erased.committed().await)
    }
}
