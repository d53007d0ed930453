//! Committing bookmarks. It needs `write` on the group, and `read` on each of their topics.

use std::collections::BTreeMap;

use tidelog_coordinator::group::{Bookmark, Bookmarks, Committer};
use tidelog_protocol::{ErrorKind, Isolation, Position};
use tidelog_protocol::{Offset, Resource, Result, Right};
use tidelog_storage::log::LogId;

use super::Access;
use crate::broker::Broker;
use crate::commit::PendingCommit;
use crate::groups::{NewBookmark, in_current_epoch};
use crate::partitions::Topic;
use crate::partitions::out_of_range;
use crate::partitions::{Fetch, ReadFrom};
use crate::transactions::TxnProducer;

/// The right to commit one group's bookmarks.
pub struct BookmarkWriter<'a> {
    access: &'a Access,
    group: &'a str,
    transaction: Option<&'a TxnProducer>,
}

impl Access {
    /// Checks the right to commit for `group`, and to use the `transaction` if the bookmarks wait for one.
    pub fn commit_to<'a>(
        &'a self,
        group: &'a str,
        transaction: Option<&'a TxnProducer>,
    ) -> Result<BookmarkWriter<'a>> {
        transaction.map(|producer| self.transaction(&producer.txn_ref)).transpose()?;
        self.require(Right::Write, Resource::Group, group)?;
        Ok(BookmarkWriter { access: self, group, transaction })
    }
}

impl BookmarkWriter<'_> {
    /// Stores bookmarks for a `member` of the group, or for a client that is not a member.
    pub async fn commit(
        &self,
        member: Option<&str>,
        new: Vec<NewBookmark>,
    ) -> Result<PendingCommit<()>> {
        let leases =
            BTreeMap::from_iter(new.iter().map(|it| (it.topic.log(it.partition), it.lease)));
        self.access.require_on_logs(Right::Read, leases.keys())?;
        let mut bookmarks = Bookmarks::new();
        for new in new {
            let (log, bookmark) = self.access.screen(self.check(new).await)?;
            bookmarks.insert(log, bookmark);
        }
        let committer =
            member.map_or(Committer::Outsider, |id| Committer::Member { id, leases: &leases });
        self.store(committer, bookmarks, false).await
    }

    async fn check(&self, new: NewBookmark) -> Result<(LogId, Bookmark)> {
        let NewBookmark { topic, partition, offset, epoch, metadata, .. } = new;
        let (replica, commit_time) = (topic.replica(partition)?, self.access.now().0);
        let bookmark =
            Bookmark { offset: offset.0, epoch, metadata, commit_time, ..Bookmark::default() };
        let (bookmark, marks) = (in_current_epoch(replica, bookmark), replica.watermarks());
        // An offset that was read before its partition went out of service is taken on trust, so that
        // it does not keep the others from being committed.
        let offset = Offset(bookmark.offset);
        if topic.is_remote(partition) {
            // This node's copy may be behind, or empty. An offset with an epoch has come from a leader.
            if epoch == 0 && offset > marks.written {
                self.check_on_leader(&topic, partition, offset).await?;
            }
            return Ok((replica.id, bookmark));
        }
        let is_in_range = if marks.epoch == 0 { epoch != 0 } else { offset <= marks.written };
        match is_in_range {
            true => Ok((replica.id, bookmark)),
            false => Err(out_of_range(&topic, partition, offset, &replica.snapshot()?)),
        }
    }

    /// Fails if `offset` is past the end of the leader's log.
    async fn check_on_leader(&self, topic: &Topic, partition: u32, offset: Offset) -> Result<()> {
        let from = ReadFrom {
            position: Position::Offset(offset),
            epoch: 0,
            isolation: Isolation::Uncommitted,
        };
        match self
            .access
            .broker()
            .partitions
            .ask(topic, partition, Fetch { from, max_bytes: 0 })
            .await
        {
            Err(error) if !matches!(error.kind(), ErrorKind::OffsetOutOfRange { start, .. } if offset < start) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
    /// Commits as Kafka does: any offset is stored, even one that is negative or past the end.
    pub async fn commit_unchecked(
        &self,
        committer: Committer<'_>,
        new: Vec<(LogId, Bookmark)>,
    ) -> Result<PendingCommit<()>> {
        self.access.require_on_logs(Right::Read, new.iter().map(|(log, _)| log))?;
        let (mut bookmarks, commit_time) = (Bookmarks::new(), self.access.now().0);
        for (log, mut bookmark) in new {
            let Some(replica) = self.access.broker().partitions.replica(log) else { continue };
            // An epoch that this log has not reached comes from another cluster.
            let agreed =
                self.access.cluster().and_then(|it| Some(it.metadata.partition(log)?.epoch));
            bookmark.epoch = bookmark.epoch.min(agreed.unwrap_or(replica.watermarks().epoch));
            bookmarks.insert(log, Bookmark { commit_time, ..in_current_epoch(&replica, bookmark) });
        }
        self.store(committer, bookmarks, true).await
    }

    async fn store(
        &self,
        committer: Committer<'_>,
        all: Bookmarks,
        skips_deleted: bool,
    ) -> Result<PendingCommit<()>> {
        let Broker { groups, transactions, .. } = self.access.broker();
        if let Some(producer) = self.transaction {
            self.access.screen(transactions.admit(producer, [LogId::BOOKMARKS].into()).await)?;
        }
        let txn_ref = self.transaction.map(|it| &it.txn_ref);
        let stored = groups.store_bookmarks(self.group, committer, all, txn_ref, skips_deleted);
        Ok(self.access.screen_pending(stored))
    }
}
