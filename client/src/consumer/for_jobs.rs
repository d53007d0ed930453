//! The part of the consumer that only stream jobs use. A job makes its own bookmarks, and commits
//! them in its transactions.

use tidelog_proto::v1;

use super::cursor::{Cursor, State};
use crate::{Bookmark, Consumer, Error};

/// A partition that is read, or that was revoked at the last poll.
#[derive(Debug)]
pub(crate) struct PartitionStatus {
    /// The position, as a bookmark. Its offset is 0 unless `has_position` is true.
    pub bookmark: Bookmark,
    pub has_position: bool,
    pub has_ended: bool,
    /// How many offsets are unread. That is unknown before the first reply, and after a revocation.
    pub unread: Option<u64>,
}

impl Consumer {
    pub(crate) fn partition_statuses(&self) -> Vec<PartitionStatus> {
        let read = |it: &Cursor| PartitionStatus {
            bookmark: it.bookmark_at(it.position().unwrap_or_default()),
            has_position: it.position().is_some(),
            has_ended: it.is_at_bound(),
            unread: it.unread(),
        };
        let revoked = self.revoked.iter().map(|owned| {
            let position = owned.next();
            let bookmark = owned.bookmark(position.unwrap_or_default());
            let has_position = position.is_some();
            PartitionStatus { bookmark, has_position, has_ended: false, unread: None }
        });
        self.reader.cursors.iter().map(read).chain(revoked).collect()
    }

    /// The metadata of the bookmark that a partition was assigned with.
    pub(crate) fn assigned_metadata(&self, topic: &str, partition: u32) -> Option<&str> {
        let cursor = &self.reader.cursors[self.reader.cursors.find(topic, partition)?];
        Some(&cursor.owned.as_ref()?.assigned_with.as_ref()?.metadata)
    }

    /// Returns the request that commits these bookmarks. The broker refuses it if any of their
    /// partitions has been lost since.
    pub(crate) fn commit_request(
        &self,
        group: &str,
        bookmarks: Vec<Bookmark>,
    ) -> v1::CommitRequest {
        let member_id = self.partitions().next().map_or("", |owned| &owned.owner.member_id);
        Bookmark::commit_request(group, member_id, bookmarks)
    }

    /// Pauses the partitions that have unread records and for which `must_wait` returns true, and
    /// resumes the others. Returns true if any partition is paused.
    pub(crate) fn pause_only(&mut self, must_wait: impl Fn(&str, u32) -> bool) -> bool {
        let reader = &mut self.reader;
        let changes = reader.cursors.iter().filter(|it| {
            (it.state == State::Paused)
                != (it.unread() > Some(0) && must_wait(&it.topic.name, it.partition))
        });
        for index in Vec::from_iter(changes.map(|it| it.tag().index())) {
            match reader.cursors[index].state {
                State::Paused => reader.resume(index),
                _ => reader.halt(index, State::Paused),
            }
        }
        reader.cursors.iter().any(|it| it.state == State::Paused)
    }

    /// The error that has put the consumer out of its group for good, if there is one.
    pub(crate) fn fatal_error(&self) -> Option<Error> {
        self.group.as_ref()?.fatal_error()
    }

    /// Counts as a poll, so that a member that is busy with other work is not taken for stuck.
    pub(crate) fn keep_alive(&self) {
        self.group.iter().for_each(|group| _ = group.polled());
    }
}
