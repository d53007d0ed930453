//! Looking at groups, and the changes that an operator makes to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tidelog_coordinator::group::{Group, GroupState};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{ErrorKind, Resource, Result, Right, job_topics};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::Access;
use crate::commit::PendingCommit;
use crate::groups::{Listed, Move, Placed, Seek, SeekTo, Standing};
use crate::partitions::Topic;

/// The right to look at one group. What it shows leaves out the topics that the caller may not see.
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

/// What went with a group, or would go.
pub struct DeletedGroup {
    pub bookmarks: usize,
    /// The topics in which its stream job kept its state, by name.
    pub topics: Vec<String>,
}

impl GroupView<'_> {
    /// The group, or an error that guesses which name was meant.
    pub async fn describe(&self) -> Result<Group> {
        let group = self.access.broker().groups.read(|groups| groups.existing(self.name).cloned());
        Ok(self.hide_topics(self.access.screen(group.committed().await)?))
    }

    pub async fn find(&self) -> Result<Option<Group>> {
        let group = self.access.broker().groups.read(|groups| Ok(groups.get(self.name).cloned()));
        Ok(self.access.screen(group.committed().await)?.map(|group| self.hide_topics(group)))
    }

    /// Takes out the names of topics that the caller may not see. Their ids lead nowhere.
    fn hide_topics(&self, mut group: Group) -> Group {
        let is_seen = |name: &String| self.access.sees(Resource::Topic, name);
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

    /// The group's bookmarks, by topic name and partition. A group that does not exist has none.
    pub fn bookmarks(&self) -> PendingCommit<Vec<Placed>> {
        let groups = &self.access.broker().groups;
        self.hide_bookmarks(groups.stored_bookmarks(self.name).map(|all| groups.place(all)))
    }

    /// The group's bookmarks as Kafka's clients see them, negative offsets included. A `member` of
    /// the consumer protocol gives its id and epoch, and is refused if it has lost its place.
    pub fn kafka_bookmarks(&self, member: Option<(&str, i32)>) -> PendingCommit<Vec<Placed>> {
        let groups = &self.access.broker().groups;
        let is_member = groups.read(|state| {
            member.map_or(Ok(()), |(id, epoch)| state.check_polled_fetch(self.name, id, epoch))
        });
        let stored = is_member.and_then(|()| groups.stored_bookmarks(self.name));
        self.hide_bookmarks(stored.map(|all| groups.place_with(all, |_, it| Some(it))))
    }

    fn hide_bookmarks(&self, all: PendingCommit<Vec<Placed>>) -> PendingCommit<Vec<Placed>> {
        self.access.screen_pending(all).map(|mut all| {
            all.retain(|placed| self.access.sees_topic(&placed.topic));
            all
        })
    }

    /// The partitions whose bookmarks a transaction may yet move. Those that are read after this call,
    /// and are not among them, are stable.
    pub fn unstable_bookmarks(&self) -> PendingCommit<BTreeSet<LogId>> {
        let unstable = self.access.broker().groups.read(|groups| {
            Ok(groups.get(self.name).map(|group| group.unstable(None)).unwrap_or_default())
        });
        self.access.screen_pending(unstable)
    }
}

impl Access {
    pub fn group<'a>(&'a self, name: &'a str) -> Result<GroupView<'a>> {
        self.require(Right::Describe, Resource::Group, name)?;
        Ok(GroupView { access: self, name })
    }

    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>> {
        self.survey_groups(|name, group| {
            let topics = self.broker().groups.topics_of(group);
            let seen = topics.iter().filter(|topic| self.sees_topic(topic));
            let topics = seen.map(|topic| topic.def.name().to_owned()).collect();
            GroupSummary {
                name: name.to_owned(),
                state: group.state(),
                members: group.size(),
                topics,
            }
        })
        .await
    }

    /// What `look` makes of each group that the caller may see.
    pub async fn survey_groups<T>(&self, look: impl Fn(&str, &Group) -> T) -> Result<Vec<T>> {
        self.screen(self.check_login())?;
        let all = self.broker().groups.read(|groups| {
            let seen = groups.iter().filter(|(name, _)| self.sees(Resource::Group, name));
            Ok(seen.map(|(name, group)| look(name, group)).collect())
        });
        self.screen(all.committed().await)
    }

    pub fn roster(&self, group: &Group) -> Vec<Listed> {
        self.broker().groups.roster(group)
    }

    pub fn standings(&self, group: &Group) -> Vec<Standing> {
        self.broker().groups.standings(group, |topic| self.sees_topic(topic))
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
        let deleted = broker.groups.update(|groups, changes| {
            if groups.get(group).is_none() && !job_topics.is_empty() {
                return Ok(0);
            }
            let ids = groups.existing(group)?.bookmarked_topics().into_iter();
            let mut topics = ids.filter_map(|id| broker.partitions.topic_by_id(id));
            topics.try_for_each(|topic| require_seen(topic.def.name()))?;
            let scratch = &mut Changes::default();
            groups.delete(group, &BTreeSet::new(), if dry_run { scratch } else { changes })
        });
        let bookmarks = deleted.committed().await?;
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
        let service = &self.broker().groups;
        let erased = service.update(|groups, changes| {
            let group = groups.existing(name)?;
            if group.classic.charter.protocol_type != "consumer" && group.members.is_empty() {
                groups.check_empty(name)?;
            }
            let read = service.topics_read_by(group);
            let unread = BTreeSet::from_iter(logs.iter().filter(|log| !read.contains(&log.topic)));
            groups.erase(name, |log| unread.contains(log), changes);
            Ok(read)
        });
        let details = json!({ "group": name, "partitions": logs.len() });
        self.audited("group.delete", details, erased.committed().await)
    }
}
