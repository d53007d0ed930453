//! Groups' bookmarks, by topic name: committing, reading, moving and deleting them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};
use uuid::Uuid;

use super::fetch::out_of_range;
use super::lag::pulled_back;
use super::storage::Slot;
use super::{Broker, Held, Start, Topic, Writer};
use crate::group::{self, Bookmark, Bookmarks, Committer, Group};
use crate::log::LogId;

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

pub struct Seek<'a> {
    /// All if there are none.
    pub partitions: &'a [u32],
    pub to: SeekTo,
    pub dry_run: bool,
    /// Whether to overrule the group's members.
    pub force: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum SeekTo {
    Position(Start),
    /// This many offsets on from the bookmark, or from the start if there is none.
    Shift(i64),
}

pub struct Move {
    pub partition: u32,
    pub old: Option<Offset>,
    pub new: Offset,
}

impl Broker {
    /// Stores bookmarks for a member of the group, or for someone who is none.
    pub fn commit(
        &self,
        group: &str,
        member: Option<&str>,
        new: Vec<NewBookmark>,
        writer: Option<&Writer>,
    ) -> Result<Held<()>> {
        let (mut bookmarks, mut leases) = (Bookmarks::new(), BTreeMap::new());
        for NewBookmark { topic, partition, offset, epoch, metadata, lease } in new {
            let slot = topic.slot(partition)?;
            let bookmark = Bookmark {
                offset: offset.0,
                epoch,
                metadata,
                commit_time: self.now().0,
                version: 0,
            };
            let (bookmark, marks) = (pulled_back(slot, bookmark), slot.watermarks());
            // A place that was read before its partition went out of service is taken on trust, so
            // that it does not keep the others from being committed.
            let offset = Offset(bookmark.offset);
            let is_sound = if marks.epoch == 0 { epoch != 0 } else { offset <= marks.written };
            if !is_sound {
                return Err(out_of_range(&topic, partition, offset, &slot.snapshot(self.now())?));
            }
            bookmarks.insert(slot.id, bookmark);
            leases.insert(slot.id, lease);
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
        store: impl FnOnce(Option<i64>) -> Result<Held<()>>,
    ) -> Result<Held<()>> {
        match writer {
            Some(writer) => {
                self.within(writer, &[LogId::BOOKMARKS], || store(Some(writer.claim.producer_id)))
            }
            None => store(None),
        }
    }

    /// Commits as Kafka does: any offset goes, and outside a transaction none deletes the bookmark.
    pub fn commit_unchecked(
        &self,
        group: &str,
        committer: Committer,
        new: Vec<(LogId, Option<Bookmark>)>,
        writer: Option<&Writer>,
    ) -> Result<Held<()>> {
        let (mut bookmarks, mut erased) = (Bookmarks::new(), BTreeSet::new());
        for (log, bookmark) in new {
            let Some(topic) = self.topic_by_id(log.topic) else { continue };
            let slot = topic.slot(log.partition)?;
            let Some(mut bookmark) = bookmark else {
                erased.extend(writer.is_none().then_some(log));
                continue;
            };
            // An epoch that this log has not reached comes from another cluster.
            bookmark.epoch = bookmark.epoch.min(slot.watermarks().epoch);
            bookmarks
                .insert(log, Bookmark { commit_time: self.now().0, ..pulled_back(slot, bookmark) });
        }
        self.in_transaction(writer, |producer| {
            self.coordinate(|groups, turn| {
                bookmarks.retain(|log, _| turn.topics.name_of(log.topic).is_some());
                groups.commit(producer, group, committer, &bookmarks, turn)?;
                if !erased.is_empty() {
                    groups.erase(group, |log| erased.contains(log), turn.changes);
                }
                Ok(())
            })
        })
    }

    /// Deletes bookmarks, except on topics that the group's members read. Returns those topics.
    pub fn erase_bookmarks(&self, name: &str, logs: &[LogId]) -> Result<Held<BTreeSet<Uuid>>> {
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

    fn store_bookmarks(
        &self,
        producer: Option<i64>,
        group: &str,
        committer: Committer,
        bookmarks: &Bookmarks,
    ) -> Result<Held<()>> {
        self.coordinate(|groups, turn| {
            // A topic leaves service before its bookmarks are swept, so none can slip in after that.
            if bookmarks.keys().any(|log| turn.topics.name_of(log.topic).is_none()) {
                return Err(ErrorKind::TopicNotFound.because("a bookmark's topic was just deleted"));
            }
            groups.commit(producer, group, committer, bookmarks, turn)
        })
    }

    /// The group's bookmarks, by topic name and partition. One that does not exist has none.
    pub fn bookmarks(&self, group: &str) -> Result<Held<Vec<Placed>>> {
        Ok(self.stored_bookmarks(group)?.map(|bookmarks| self.place(bookmarks)))
    }

    /// The partitions whose bookmarks a transaction may yet move. Those that are read after this call,
    /// and are not among them, are stable.
    pub fn unstable_bookmarks(&self, group: &str) -> Result<BTreeSet<LogId>> {
        self.groups
            .peek(|groups| Ok(groups.get(group).map(|it| it.unstable(None)).unwrap_or_default()))
    }

    pub(super) fn place(&self, bookmarks: Bookmarks) -> Vec<Placed> {
        let place = |(log, bookmark): (LogId, Bookmark)| {
            let topic = self.topic_by_id(log.topic)?;
            let bookmark = pulled_back(topic.slot(log.partition).ok()?, bookmark);
            Some(Placed { topic, partition: log.partition, bookmark })
        };
        let mut placed: Vec<_> = bookmarks.into_iter().filter_map(place).collect();
        placed.sort_by(|a, b| a.topic.def.name().cmp(b.topic.def.name()));
        placed
    }

    fn stored_bookmarks(&self, group: &str) -> Result<Held<Bookmarks>> {
        group::check_name(group)?;
        self.groups
            .read(|groups| Ok(groups.get(group).map(|it| it.bookmarks.clone()).unwrap_or_default()))
    }

    /// Moves the group's bookmarks on one topic.
    pub fn seek(&self, group: &str, topic: &Topic, seek: Seek) -> Result<Vec<Move>> {
        let Seek { partitions, to, dry_run, force } = seek;
        let stored = self.stored_bookmarks(group)?.sync()?;
        let (mut moves, mut bookmarks) = (Vec::new(), Bookmarks::new());
        for slot in topic.select(partitions)? {
            let (moved, bookmark) = self.plan_move(topic, &slot, stored.get(&slot.id), to)?;
            moves.push(moved);
            bookmarks.insert(slot.id, bookmark);
        }
        if !dry_run {
            let committer = if force { Committer::Forced } else { Committer::Outsider };
            self.store_bookmarks(None, group, committer, &bookmarks)?.sync()?;
            tracing::info!(group, topic = topic.def.name(), ?to, force, "moved bookmarks");
        }
        Ok(moves)
    }

    fn plan_move(
        &self,
        topic: &Topic,
        slot: &Slot,
        stored: Option<&Bookmark>,
        to: SeekTo,
    ) -> Result<(Move, Bookmark)> {
        let (snapshot, partition) = (slot.snapshot(self.now())?, slot.id.partition);
        let (start, end) = (snapshot.view.start, snapshot.view.end);
        let old = stored.map(|old| slot.pull_back(Offset(old.offset), old.epoch)).transpose()?;
        let new = match to {
            SeekTo::Position(to) => snapshot.resolve(to.position, to.epoch)?,
            SeekTo::Shift(by) => {
                Offset(old.unwrap_or(start).0.saturating_add_signed(by)).clamp(start, end)
            }
        };
        if !(start..=end).contains(&new) {
            return Err(out_of_range(topic, partition, new, &snapshot));
        }
        let bookmark = Bookmark {
            offset: new.0,
            epoch: snapshot.epoch,
            metadata: String::new(),
            commit_time: self.now().0,
            version: 0,
        };
        Ok((Move { partition, old, new }, bookmark))
    }

    /// Deletes the group's bookmarks on these topics, or on all, and tells how many there were.
    pub fn delete_bookmarks(&self, group: &str, topics: &[Arc<Topic>]) -> Result<Held<usize>> {
        let ids: BTreeSet<Uuid> = topics.iter().map(|topic| topic.def.id).collect();
        self.groups.update(|groups, changes| {
            let bookmarks = groups.delete(group, &ids, changes)?;
            tracing::info!(group, bookmarks, "deleting bookmarks");
            Ok(bookmarks)
        })
    }

    pub(super) fn expire_bookmarks(&self) -> Result<()> {
        let Some(ttl) = self.settings.groups.bookmark_ttl else { return Ok(()) };
        let cutoff = self.now().minus(ttl);
        self.sweep_bookmarks(|group, _, bookmark| {
            group.size() == 0 && Timestamp(bookmark.commit_time) <= cutoff
        })
    }

    /// Durably deletes every bookmark that is `doomed`.
    pub(super) fn sweep_bookmarks(
        &self,
        doomed: impl Fn(&Group, LogId, &Bookmark) -> bool,
    ) -> Result<()> {
        while self.groups.update(|groups, changes| Ok(groups.sweep(&doomed, changes)))?.sync()? {}
        Ok(())
    }
}
