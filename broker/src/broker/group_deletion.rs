//! Deleting groups and bookmarks: on request, by age, and with their topic.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Result, Timestamp, job_topics};
use uuid::Uuid;

use super::{Broker, PendingCommit, Topic};
use tidelog_coordinator::group::Bookmark;
use tidelog_coordinator::state::Changes;
use tidelog_storage::log::LogId;

/// What went with a group, or would go.
pub struct DeletedGroup {
    pub bookmarks: usize,
    /// The topics in which its stream job kept its state, by name.
    pub topics: Vec<String>,
}

impl Broker {
    /// The topics in which the group's stream job keeps its state, by name.
    pub fn job_topics(&self, group: &str) -> Vec<String> {
        let names = self.topics().into_iter().map(|topic| topic.def.name().to_owned());
        names.filter(|name| job_topics::group_of(name) == Some(group)).collect()
    }

    /// Deletes a group and then its `job_topics`, and returns once that is durable. Nothing is
    /// deleted unless `check` passes each topic on which the group has a bookmark.
    ///
    /// The group goes first, because that is refused while its job runs. If the rest is cut short,
    /// the job refuses the state that is left, and another call deletes it.
    pub fn delete_group(
        &self,
        name: &str,
        job_topics: Vec<String>,
        dry_run: bool,
        check: impl Fn(&Topic) -> Result<()>,
    ) -> Result<DeletedGroup> {
        let deleted = self.groups.update(|groups, changes| {
            if groups.get(name).is_none() && !job_topics.is_empty() {
                return Ok(0);
            }
            let ids = groups.existing(name)?.bookmarked_topics().into_iter();
            ids.filter_map(|id| self.topic_by_id(id)).try_for_each(|topic| check(&topic))?;
            let scratch = &mut Changes::default();
            groups.delete(name, &BTreeSet::new(), if dry_run { scratch } else { changes })
        });
        let bookmarks = deleted?.sync()?;
        if !dry_run {
            tracing::info!(group = name, bookmarks, "deleted a group");
            job_topics.iter().try_for_each(|topic| match self.delete_topic(topic) {
                Err(error) if error.kind() == ErrorKind::TopicNotFound => Ok(()),
                outcome => outcome,
            })?;
        }
        Ok(DeletedGroup { bookmarks, topics: job_topics })
    }

    /// Deletes the group's bookmarks on these topics, or on all, and tells how many there were.
    pub fn delete_bookmarks(
        &self,
        group: &str,
        topics: &[Arc<Topic>],
    ) -> Result<PendingCommit<usize>> {
        let ids: BTreeSet<Uuid> = topics.iter().map(|topic| topic.def.id).collect();
        self.groups.update(|groups, changes| {
            let bookmarks = groups.delete(group, &ids, changes)?;
            tracing::info!(group, bookmarks, "deleting bookmarks");
            Ok(bookmarks)
        })
    }

    /// Deletes bookmarks, except on topics that the group's members read. Returns those topics.
    pub fn erase_bookmarks(
        &self,
        name: &str,
        logs: &[LogId],
    ) -> Result<PendingCommit<BTreeSet<Uuid>>> {
        self.groups.update(|groups, changes| {
            let group = groups.existing(name)?;
            if group.classic.charter.protocol_type != "consumer" && group.members.is_empty() {
                groups.check_empty(name)?;
            }
            let read = self.topics_read_by(group);
            let unread: BTreeSet<_> =
                logs.iter().filter(|log| !read.contains(&log.topic)).collect();
            groups.erase(name, |log| unread.contains(log), changes);
            Ok(read)
        })
    }

    /// Deletes the bookmarks that have had neither a commit nor a member for `groups.bookmark_ttl`.
    pub(super) fn expire_bookmarks(&self) -> Result<()> {
        let Some(ttl) = self.settings.groups.bookmark_ttl else { return Ok(()) };
        let cutoff = self.expiry_time().minus(ttl);
        self.sweep_bookmarks(|unused_since, _, _| unused_since.is_some_and(|it| it <= cutoff))
    }

    /// Durably deletes every bookmark that is `doomed`: see [`tidelog_coordinator::group::Groups::sweep`].
    pub(super) fn sweep_bookmarks(
        &self,
        doomed: impl Fn(Option<Timestamp>, LogId, &Bookmark) -> bool,
    ) -> Result<()> {
        while self.groups.update(|groups, changes| Ok(groups.sweep(&doomed, changes)))?.sync()? {}
        Ok(())
    }
}
