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
use super::table::Selection;
use crate::commit::PendingCommit;
use crate::partitions::Topic;

/// The offset by which Kafka's clients mean a partition's start.
const KAFKA_EARLIEST: i64 = -2;

/// A bookmark to commit.
pub struct NewBookmark {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub offset: Offset,
    /// The leader epoch in which the offset was read, or 0 for the current one.
    pub epoch: u64,
    pub metadata: String,
    /// In a member's commit, the lease under which the member read the partition.
    pub lease: u64,
}

/// A bookmark with the partition that it is in.
pub struct PartitionBookmark {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub bookmark: Bookmark,
}

impl Groups {
    /// Stores bookmarks, which wait for the outcome of their `transaction` if they are in one. A
    /// bookmark whose topic has just been deleted fails the commit, unless `skips_deleted` is set.
    pub fn store_bookmarks(
        &self,
        group: &str,
        committer: Committer,
        mut bookmarks: Bookmarks,
        transaction: Option<&TransactionRef>,
        skips_deleted: bool,
    ) -> PendingCommit<()> {
        // This guard outlives the step, so no fence comes between the check and the append.
        let mut admissions = None;
        self.step(group, |group, step| {
            if let Some(TransactionRef { producer_id, epoch, .. }) = transaction {
                let (admitted_in, admissions) = &**admissions.insert(self.admissions.read());
                if self.partitions.cluster.is_some()
                    && *admitted_in != self.replica().watermarks().epoch
                {
                    return Err(
                        ErrorKind::Unavailable.because("the groups' coordinator has just changed")
                    );
                }
                admissions.check(*producer_id, *epoch, "the groups' log")?;
            }
            // A topic leaves service before its bookmarks are swept, so none can slip in after that.
            let count = bookmarks.len();
            bookmarks.retain(|log, _| step.topics.name_of(log.topic).is_some());
            if bookmarks.len() < count && !skips_deleted {
                return Err(ErrorKind::TopicNotFound.because("a bookmark's topic was just deleted"));
            }
            group.commit(transaction.map(|it| it.producer_id), committer, &bookmarks, step)
        })
    }

    /// Finds each bookmark's topic, and sorts them by its name. `interpret` may change or drop one.
    pub fn locate(
        &self,
        bookmarks: Bookmarks,
        interpret: impl Fn(&Replica, Bookmark) -> Option<Bookmark>,
    ) -> Vec<PartitionBookmark> {
        let locate = |(log, bookmark): (LogId, Bookmark)| {
            let topic = self.partitions.topic_by_id(log.topic)?;
            let replica = topic.replica(log.partition).ok()?;
            let bookmark = in_current_epoch(replica, interpret(replica, bookmark)?);
            Some(PartitionBookmark { topic, partition: log.partition, bookmark })
        };
        let mut located: Vec<_> = bookmarks.into_iter().filter_map(locate).collect();
        located.sort_by(|a, b| a.topic.def.name().cmp(b.topic.def.name()));
        located
    }

    pub fn stored_bookmarks(&self, group: &str) -> PendingCommit<Bookmarks> {
        PendingCommit::ready(group::check_name(group))
            .and_then(|()| self.read(group, |group| Ok(group.bookmarks.clone())))
    }

    /// Deletes the group's bookmarks on these topics, or on all. Returns how many there were.
    pub fn delete_bookmarks(&self, name: &str, topics: &[Arc<Topic>]) -> PendingCommit<usize> {
        let ids: BTreeSet<Uuid> = topics.iter().map(|topic| topic.def.id).collect();
        self.step_existing(name, |group, step| {
            let bookmarks = group.delete(&ids, step)?;
            tracing::info!(group = name, bookmarks, "deleting bookmarks");
            Ok(bookmarks)
        })
    }

    pub async fn delete_bookmarks_of_topic(&self, topic: Uuid) -> Result<()> {
        self.sweep_bookmarks(|log, _| log.topic == topic).await
    }

    /// Deletes the bookmarks that have had neither a commit nor a member for `groups.bookmark_ttl`.
    pub(super) async fn expire_bookmarks(&self) -> Result<()> {
        if self.partitions.cluster.is_some() {
            let marks = self.replica().watermarks();
            if !self.is_active() {
                return Ok(());
            }
            self.sweep_deleted_topics(marks.epoch).await?;
        }
        let Some(ttl) = self.partitions.settings.groups.bookmark_ttl else { return Ok(()) };
        let cutoff = self.partitions.expiry_time().minus(ttl);
        self.sweep_bookmarks(|_, unused_since| unused_since.is_some_and(|it| it <= cutoff)).await
    }

    /// In a cluster, a topic may be deleted while the coordinator moves, so each one looks for itself.
    async fn sweep_deleted_topics(&self, epoch: u64) -> Result<()> {
        let state = (epoch, self.partitions.topics_version());
        if *self.swept.lock() != state {
            self.sweep_bookmarks(|log, _| self.partitions.topic_by_id(log.topic).is_none()).await?;
            *self.swept.lock() = state;
        }
        Ok(())
    }
    /// Deletes the `chosen` bookmarks of every group, in steps of a bounded size.
    async fn sweep_bookmarks(
        &self,
        chosen: impl Fn(LogId, Option<Timestamp>) -> bool,
    ) -> Result<()> {
        let mut has_more = true;
        while std::mem::take(&mut has_more) {
            let swept = self
                .step_each(Selection::All, |group, step| has_more |= group.sweep(&chosen, step));
            swept.committed().await?;
        }
        Ok(())
    }
}

/// Translates a bookmark to the partition's current leader epoch. That moves the bookmark back if a
/// power cut took the records before it.
pub fn in_current_epoch(replica: &Replica, mut bookmark: Bookmark) -> Bookmark {
    let marks = replica.watermarks();
    // A follower's log may be behind. The bookmark keeps its epoch, and its leader translates it.
    if marks.follows {
        bookmark.epoch = if bookmark.epoch == 0 { marks.epoch } else { bookmark.epoch };
        return bookmark;
    }
    let epoch = marks.epoch;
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
