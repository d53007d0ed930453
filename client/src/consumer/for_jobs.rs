//! The part of the consumer that only stream jobs use. A job makes its own bookmarks, and commits
//! them in its transactions.

use tidelog_proto::v1;

use super::cursor::{Cursor, State};
use super::owned_partition::OwnedPartition;
use super::position::{FetchPosition, TopicRef};
use crate::{Bookmark, Consumer, Error, Record};

/// A partition that is read, or that was revoked at the last poll.
#[derive(Debug)]
pub(crate) struct PartitionStatus {
    /// The position, as a bookmark. Its offset is 0 unless `has_position` is true.
    pub bookmark: Bookmark,
    pub has_position: bool,
    pub has_ended: bool,
    /// How many offsets are unread. That is unknown before the first reply, and after a revocation.
    pub unread: Option<u64>,
    /// The metadata of the bookmark that the partition was assigned with.
    pub assigned_with: String,
}

impl PartitionStatus {
    fn new(
        topic: &TopicRef,
        partition: u32,
        position: Option<FetchPosition>,
        owned: Option<&OwnedPartition>,
    ) -> Self {
        let lease = owned.map_or(0, |owned| owned.lease);
        PartitionStatus {
            bookmark: Bookmark { lease, ..topic.bookmark(partition, position.unwrap_or_default()) },
            has_position: position.is_some(),
            has_ended: false,
            unread: None,
            assigned_with: owned
                .and_then(|owned| owned.assigned_with.get())
                .map(|it| it.metadata.clone())
                .unwrap_or_default(),
        }
    }
}

impl Consumer {
    /// Returns the next record of the open batch. The session's expiry is checked only between
    /// batches, which is safe because a job's results count only if the broker accepts its commit.
    #[inline(always)]
    pub(crate) fn next_buffered(&mut self) -> Option<Record> {
        self.0.next_buffered_unchecked()
    }

    pub(crate) fn partition_statuses(&self) -> Vec<PartitionStatus> {
        let read = |it: &Cursor| PartitionStatus {
            has_ended: it.is_at_bound(),
            unread: it.unread(),
            ..PartitionStatus::new(&it.topic, it.partition, it.position(), it.owned.as_deref())
        };
        let revoked = (self.0.revoked.iter()).map(|owned| {
            PartitionStatus::new(&owned.topic, owned.partition, owned.next(), Some(owned))
        });
        self.0.reader.cursors.iter().map(read).chain(revoked).collect()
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
        let reader = &mut self.0.reader;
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

    /// Gives up the revoked partitions now, instead of at the next poll.
    pub(crate) fn release_revoked(&mut self) {
        self.0.release_revoked();
    }

    /// The error that has put the consumer out of its group for good, if there is one.
    pub(crate) fn fatal_error(&self) -> Option<Error> {
        self.0.group.as_ref()?.fatal_error()
    }

    /// Whether partitions are on their way to this member.
    pub(crate) fn expects_more(&self) -> bool {
        self.0.expects_more()
    }

    /// Counts as a poll, so that a member that is busy with other work is not taken for stuck.
    pub(crate) fn keep_alive(&self) {
        self.0.group.iter().for_each(|group| _ = group.polled());
    }
}
