//! Groups' bookmarks, by topic name: committing and reading them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Offset, Result};

use super::fetch::out_of_range;
use super::{Broker, PendingCommit, Topic, Writer};
use tidelog_coordinator::group::{self, Bookmark, Bookmarks, Committer};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;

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

impl Broker {
    /// Stores bookmarks for a member of the group, or for someone who is none.
    pub fn commit(
        &self,
        group: &str,
        member: Option<&str>,
        new: Vec<NewBookmark>,
        writer: Option<&Writer>,
    ) -> Result<PendingCommit<()>> {
        let (mut bookmarks, mut leases) = (Bookmarks::new(), BTreeMap::new());
        for NewBookmark { topic, partition, offset, epoch, metadata, lease } in new {
            let replica = topic.replica(partition)?;
            let bookmark = Bookmark {
                offset: offset.0,
                epoch,
                metadata,
                commit_time: self.now().0,
                ..Bookmark::default()
            };
            let (bookmark, marks) = (pulled_back(replica, bookmark), replica.watermarks());
            // A place that was read before its partition went out of service is taken on trust, so
            // that it does not keep the others from being committed.
            let offset = Offset(bookmark.offset);
            let is_sound = if marks.epoch == 0 { epoch != 0 } else { offset <= marks.written };
            if !is_sound {
                return Err(out_of_range(&topic, partition, offset, &replica.snapshot()?));
            }
            bookmarks.insert(replica.id, bookmark);
            leases.insert(replica.id, lease);
        }
        let committer =
            member.map_or(Committer::Outsider, |id| Committer::Member { id, leases: &leases });
        self.in_transaction(writer, |producer| {
            self.store_bookmarks(producer, group, committer, &bookmarks)
        })
    }

    /// Calls `store` with the id of the producer whose transaction the bookmarks wait for, if any.
    fn in_transaction(
        &self,
        writer: Option<&Writer>,
        store: impl FnOnce(Option<i64>) -> Result<PendingCommit<()>>,
    ) -> Result<PendingCommit<()>> {
        match writer {
            Some(writer) => {
                self.within(writer, &[LogId::BOOKMARKS], || store(Some(writer.claim.producer_id)))
            }
            None => store(None),
        }
    }

    /// Commits as Kafka does: any offset is stored, even one that is negative or past the end.
    pub fn commit_unchecked(
        &self,
        group: &str,
        committer: Committer,
        new: Vec<(LogId, Bookmark)>,
        writer: Option<&Writer>,
    ) -> Result<PendingCommit<()>> {
        let mut bookmarks = Bookmarks::new();
        for (log, mut bookmark) in new {
            let Some(topic) = self.topic_by_id(log.topic) else { continue };
            let replica = topic.replica(log.partition)?;
            // An epoch that this log has not reached comes from another cluster.
            bookmark.epoch = bookmark.epoch.min(replica.watermarks().epoch);
            bookmarks.insert(
                log,
                Bookmark { commit_time: self.now().0, ..pulled_back(replica, bookmark) },
            );
        }
        self.in_transaction(writer, |producer| {
            self.coordinate(|groups, turn| {
                bookmarks.retain(|log, _| turn.topics.name_of(log.topic).is_some());
                groups.commit(producer, group, committer, &bookmarks, turn)
            })
        })
    }

    pub(super) fn store_bookmarks(
        &self,
        producer: Option<i64>,
        group: &str,
        committer: Committer,
        bookmarks: &Bookmarks,
    ) -> Result<PendingCommit<()>> {
        self.coordinate(|groups, turn| {
            // A topic leaves service before its bookmarks are swept, so none can slip in after that.
            if bookmarks.keys().any(|log| turn.topics.name_of(log.topic).is_none()) {
                return Err(ErrorKind::TopicNotFound.because("a bookmark's topic was just deleted"));
            }
            groups.commit(producer, group, committer, bookmarks, turn)
        })
    }

    /// The group's bookmarks, by topic name and partition. One that does not exist has none.
    pub fn bookmarks(&self, group: &str) -> Result<PendingCommit<Vec<Placed>>> {
        Ok(self.stored_bookmarks(group)?.map(|bookmarks| self.place(bookmarks)))
    }

    /// The partitions whose bookmarks a transaction may yet move. Those that are read after this call,
    /// and are not among them, are stable.
    pub fn unstable_bookmarks(&self, group: &str) -> Result<BTreeSet<LogId>> {
        self.groups
            .peek(|groups| Ok(groups.get(group).map(|it| it.unstable(None)).unwrap_or_default()))
    }

    /// The group's bookmarks as Kafka's clients see them, negative offsets included. A `member` of
    /// the consumer protocol gives its id and epoch, and is refused if it has lost its place.
    pub fn kafka_bookmarks(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
    ) -> Result<PendingCommit<Vec<Placed>>> {
        if let Some((id, epoch)) = member {
            self.groups.peek(|groups| groups.check_polled_fetch(group, id, epoch))?;
        }
        Ok(self.stored_bookmarks(group)?.map(|all| self.place_with(all, |_, it| Some(it))))
    }

    pub(super) fn place(&self, bookmarks: Bookmarks) -> Vec<Placed> {
        self.place_with(bookmarks, for_native_reader)
    }

    fn place_with(
        &self,
        bookmarks: Bookmarks,
        interpret: impl Fn(&Replica, Bookmark) -> Option<Bookmark>,
    ) -> Vec<Placed> {
        let place = |(log, bookmark): (LogId, Bookmark)| {
            let topic = self.topic_by_id(log.topic)?;
            let replica = topic.replica(log.partition).ok()?;
            let bookmark = pulled_back(replica, interpret(replica, bookmark)?);
            Some(Placed { topic, partition: log.partition, bookmark })
        };
        let mut placed: Vec<_> = bookmarks.into_iter().filter_map(place).collect();
        placed.sort_by(|a, b| a.topic.def.name().cmp(b.topic.def.name()));
        placed
    }

    pub(super) fn stored_bookmarks(&self, group: &str) -> Result<PendingCommit<Bookmarks>> {
        group::check_name(group)?;
        self.groups
            .read(|groups| Ok(groups.get(group).map(|it| it.bookmarks.clone()).unwrap_or_default()))
    }
}

/// The bookmark in the partition's present epoch, which moves it back if a power cut took what it
/// points to.
pub(super) fn pulled_back(replica: &Replica, mut bookmark: Bookmark) -> Bookmark {
    let epoch = replica.watermarks().epoch;
    if let Ok(offset) = replica.truncate_to_epoch(Offset(bookmark.offset), bookmark.epoch) {
        (bookmark.offset, bookmark.epoch) = (offset.0, epoch.max(bookmark.epoch));
    }
    bookmark
}

/// What a bookmark means outside Kafka's protocol, where no offset is negative. Kafka's "earliest"
/// is the partition's start, and any other negative offset is no bookmark.
pub(super) fn for_native_reader(replica: &Replica, bookmark: Bookmark) -> Option<Bookmark> {
    match bookmark.negative_offset {
        None => Some(bookmark),
        Some(KAFKA_EARLIEST) => {
            let marks = replica.watermarks();
            Some(Bookmark { offset: marks.start.0, epoch: marks.epoch, ..bookmark })
        }
        Some(_) => None,
    }
}
