//! Groups' bookmarks: storing them, reading them by topic name, and deleting them.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_coordinator::group::{self, Bookmark, Bookmarks, Committer};
use tidelog_coordinator::transaction::TransactionRef;
use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::Groups;
use crate::commit::PendingCommit;
use crate::partitions::Topic;

/// The offset by which Kafka's clients mean a partition's start.
const KAFKA_EARLIEST: i64 = -2;

/// A bookmark to commit.
pub struct NewBookmark {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub offset: Offset,
    /// 0 for the present one.
    pub epoch: u64,
    pub metadata: String,
    /// In a member's commit, the lease under which it read.
    pub lease: u64,
}

/// A bookmark with the partition that it is in.
pub struct Placed {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub bookmark: Bookmark,
}

impl Groups {
    /// Stores bookmarks, which wait for the outcome of their `transaction` if they are in one. A
    /// bookmark whose topic has just been deleted fails the commit, unless it `skips_deleted`.
    pub fn store_bookmarks(
        &self,
        group: &str,
        committer: Committer,
        mut bookmarks: Bookmarks,
        transaction: Option<&TransactionRef>,
        skips_deleted: bool,
    ) -> PendingCommit<()> {
        // The transaction cannot be fenced between the check of its admission and the append.
        let admissions = transaction.map(|claim| (claim, self.admissions.read()));
        self.step(|groups, turn| {
            if let Some((claim, admissions)) = &admissions {
                admissions.check(claim.producer_id, claim.epoch, "the groups' log")?;
            }
            // A topic leaves service before its bookmarks are swept, so none can slip in after that.
            let count = bookmarks.len();
            bookmarks.retain(|log, _| turn.topics.name_of(log.topic).is_some());
            if bookmarks.len() < count && !skips_deleted {
                return Err(ErrorKind::TopicNotFound.because("a bookmark's topic was just deleted"));
            }
            groups.commit(transaction.map(|it| it.producer_id), group, committer, &bookmarks, turn)
        })
    }

    /// The bookmarks that wait for the producer's transaction, each with the name of its group.
    pub fn pending_bookmarks(&self, producer_id: i64) -> PendingCommit<Vec<(String, Placed)>> {
        let pending = self.read(|groups| {
            let pending = groups.pending(producer_id);
            Ok(Vec::from_iter(pending.map(|(group, its)| (group.clone(), its.clone()))))
        });
        let place = |(group, its): (String, _)| {
            self.place(its).into_iter().map(move |placed| (group.clone(), placed))
        };
        pending.map(|pending| pending.into_iter().flat_map(place).collect())
    }

    pub fn place(&self, bookmarks: Bookmarks) -> Vec<Placed> {
        self.place_with(bookmarks, for_native_reader)
    }

    pub fn place_with(
        &self,
        bookmarks: Bookmarks,
        interpret: impl Fn(&Replica, Bookmark) -> Option<Bookmark>,
    ) -> Vec<Placed> {
        let place = |(log, bookmark): (LogId, Bookmark)| {
            let topic = self.partitions.topic_by_id(log.topic)?;
            let replica = topic.replica(log.partition).ok()?;
            let bookmark = pulled_back(replica, interpret(replica, bookmark)?);
            Some(Placed { topic, partition: log.partition, bookmark })
        };
        let mut placed: Vec<_> = bookmarks.into_iter().filter_map(place).collect();
        placed.sort_by(|a, b| a.topic.def.name().cmp(b.topic.def.name()));
        placed
    }

    pub fn stored_bookmarks(&self, group: &str) -> PendingCommit<Bookmarks> {
        PendingCommit::ready(group::check_name(group)).and_then(|()| {
            self.read(|all| Ok(all.get(group).map(|it| it.bookmarks.clone()).unwrap_or_default()))
        })
    }

    /// Deletes the group's bookmarks on these topics, or on all, and tells how many there were.
    pub fn delete_bookmarks(&self, group: &str, topics: &[Arc<Topic>]) -> PendingCommit<usize> {
        let ids: BTreeSet<Uuid> = topics.iter().map(|topic| topic.def.id).collect();
        self.update(|groups, changes| {
            let bookmarks = groups.delete(group, &ids, changes)?;
            tracing::info!(group, bookmarks, "deleting bookmarks");
            Ok(bookmarks)
        })
    }

    pub async fn delete_bookmarks_of_topic(&self, topic: Uuid) -> Result<()> {
        self.sweep_bookmarks(|_, log, _| log.topic == topic).await
    }

    /// Deletes the bookmarks that have had neither a commit nor a member for `groups.bookmark_ttl`.
    pub(super) async fn expire_bookmarks(&self) -> Result<()> {
        let Some(ttl) = self.partitions.settings.groups.bookmark_ttl else { return Ok(()) };
        let cutoff = self.partitions.expiry_time().minus(ttl);
        self.sweep_bookmarks(|unused_since, _, _| unused_since.is_some_and(|it| it <= cutoff)).await
    }

    /// Deletes every bookmark that is `doomed`, in steps of a bounded size.
    async fn sweep_bookmarks(
        &self,
        doomed: impl Fn(Option<Timestamp>, LogId, &Bookmark) -> bool,
    ) -> Result<()> {
        while self.update(|groups, changes| Ok(groups.sweep(&doomed, changes))).committed().await? {
        }
        Ok(())
    }
}

/// The bookmark in the partition's present epoch, which moves it back if a power cut took what it
/// points to.
pub fn pulled_back(replica: &Replica, mut bookmark: Bookmark) -> Bookmark {
    let epoch = replica.watermarks().epoch;
    if let Ok(offset) = replica.truncate_to_epoch(Offset(bookmark.offset), bookmark.epoch) {
        (bookmark.offset, bookmark.epoch) = (offset.0, epoch.max(bookmark.epoch));
    }
    bookmark
}

/// What a bookmark means outside Kafka's protocol, where no offset is negative. Kafka's "earliest"
/// is the partition's start, and any other negative offset is no bookmark.
pub fn for_native_reader(replica: &Replica, bookmark: Bookmark) -> Option<Bookmark> {
    match bookmark.negative_offset {
        None => Some(bookmark),
        Some(KAFKA_EARLIEST) => {
            let marks = replica.watermarks();
            Some(Bookmark { offset: marks.start.0, epoch: marks.epoch, ..bookmark })
        }
        Some(_) => None,
    }
}
