//! Groups' bookmarks, by topic name: committing, reading, moving and deleting them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};
use uuid::Uuid;

use super::fetch::out_of_range;
use super::storage::Slot;
use super::{Broker, Held, Start, Topic};
use crate::group::{self, Bookmark, Bookmarks};
use crate::log::LogId;

/// A bookmark to commit.
pub struct NewBookmark {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub offset: Offset,
    /// 0 for the present one.
    pub epoch: u64,
    pub metadata: String,
}

/// A bookmark with the partition that it is in.
pub struct Placed {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub bookmark: Bookmark,
}

/// How far a bookmark is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub start: Offset,
    pub end: Offset,
    /// The records left to read.
    pub lag: u64,
    /// How long ago the oldest of them was appended.
    pub age: Duration,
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
    pub fn commit(&self, group: &str, new: Vec<NewBookmark>) -> Result<Held<()>> {
        let mut bookmarks = Bookmarks::new();
        for NewBookmark { topic, partition, offset, epoch, metadata } in new {
            let slot = topic.slot(partition)?;
            let marks = slot.watermarks();
            let offset = slot.pull_back(offset, epoch)?;
            if offset > marks.written || marks.epoch == 0 {
                return Err(out_of_range(&topic, partition, offset, &slot.snapshot(self.now())?));
            }
            let (epoch, commit_time) = (marks.epoch, self.now().0);
            bookmarks.insert(slot.id, Bookmark { offset: offset.0, epoch, metadata, commit_time });
        }
        self.store_bookmarks(group, &bookmarks)
    }

    fn store_bookmarks(&self, group: &str, bookmarks: &Bookmarks) -> Result<Held<()>> {
        self.groups.update(|groups, changes| {
            // A topic leaves service before its bookmarks are swept, so none can slip in after that.
            if bookmarks.keys().any(|log| self.topic_by_id(log.topic).is_none()) {
                return Err(ErrorKind::TopicNotFound.because("a bookmark's topic was just deleted"));
            }
            groups.commit(group, bookmarks, self.settings.limits.groups, changes)
        })
    }

    /// The group's bookmarks, by topic name and partition. One that does not exist has none.
    pub fn bookmarks(&self, group: &str) -> Result<Held<Vec<Placed>>> {
        group::check_name(group)?;
        let stored =
            self.groups.read(|groups| Ok(groups.get(group).cloned().unwrap_or_default()))?;
        Ok(stored.map(|bookmarks| self.place(bookmarks)))
    }

    /// Finds each bookmark's topic, and pulls it back if a power cut took what it points to.
    pub(super) fn place(&self, bookmarks: Bookmarks) -> Vec<Placed> {
        let place = |(log, mut bookmark): (LogId, Bookmark)| {
            let topic = self.topic_by_id(log.topic)?;
            let slot = topic.slot(log.partition).ok()?;
            let epoch = slot.watermarks().epoch;
            if let Ok(offset) = slot.pull_back(Offset(bookmark.offset), bookmark.epoch) {
                (bookmark.offset, bookmark.epoch) = (offset.0, epoch.max(bookmark.epoch));
            }
            Some(Placed { topic, partition: log.partition, bookmark })
        };
        let mut placed: Vec<_> = bookmarks.into_iter().filter_map(place).collect();
        placed.sort_by(|a, b| a.topic.def.name().cmp(b.topic.def.name()));
        placed
    }

    /// Each group's name, with those of the topics that it has bookmarks on.
    pub fn list_groups(&self) -> Result<Held<Vec<(String, BTreeSet<String>)>>> {
        let names = |bookmarks: &Bookmarks| {
            let ids: BTreeSet<Uuid> = bookmarks.keys().map(|log| log.topic).collect();
            let topics = ids.into_iter().filter_map(|id| self.topic_by_id(id));
            topics.map(|topic| topic.def.name().to_owned()).collect()
        };
        self.groups.read(|groups| {
            Ok(groups.iter().map(|(name, its)| (name.clone(), names(its))).collect())
        })
    }

    pub fn describe_group(&self, group: &str) -> Result<Vec<(Result<Progress>, Placed)>> {
        let bookmarks = self.groups.read(|groups| groups.existing(group).cloned())?.sync()?;
        Ok(self
            .place(bookmarks)
            .into_iter()
            .map(|placed| (self.progress(&placed), placed))
            .collect())
    }

    pub(super) fn progress(&self, placed: &Placed) -> Result<Progress> {
        let now = self.now();
        placed.topic.slot(placed.partition)?.snapshot(now)?.read(|view| {
            let from = Offset(placed.bookmark.offset).max(view.start);
            let oldest = view.next_append_time(from)?;
            Ok(Progress {
                start: view.start,
                end: view.end,
                lag: view.count(from..view.end)?,
                age: oldest.map_or(Duration::ZERO, |appended| now.since(appended)),
            })
        })
    }

    /// Moves the group's bookmarks in these partitions, or in all.
    pub fn seek(
        &self,
        group: &str,
        topic: &Topic,
        partitions: &[u32],
        to: SeekTo,
        dry_run: bool,
    ) -> Result<Vec<Move>> {
        group::check_name(group)?;
        let stored =
            self.groups.read(|groups| Ok(groups.get(group).cloned().unwrap_or_default()))?;
        let stored = stored.sync()?;
        let (mut moves, mut bookmarks) = (Vec::new(), Bookmarks::new());
        for slot in topic.select(partitions)? {
            let (moved, bookmark) = self.plan_move(topic, &slot, stored.get(&slot.id), to)?;
            moves.push(moved);
            bookmarks.insert(slot.id, bookmark);
        }
        if !dry_run {
            self.store_bookmarks(group, &bookmarks)?.sync()?;
            tracing::info!(group, topic = topic.def.name(), ?to, "moved bookmarks");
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
        };
        Ok((Move { partition, old, new }, bookmark))
    }

    /// Deletes the group's bookmarks on these topics, or on all, and tells how many there were.
    pub fn delete_bookmarks(&self, group: &str, topics: &[Arc<Topic>]) -> Result<Held<usize>> {
        let ids: BTreeSet<Uuid> = topics.iter().map(|topic| topic.def.id).collect();
        self.groups.update(|groups, changes| {
            groups.delete(group, |id| ids.is_empty() || ids.contains(&id), changes)?;
            tracing::info!(group, bookmarks = changes.len(), "deleting bookmarks");
            Ok(changes.len())
        })
    }

    pub(super) fn expire_bookmarks(&self) -> Result<()> {
        let Some(ttl) = self.settings.groups.bookmark_ttl else { return Ok(()) };
        let cutoff = self.now().minus(ttl);
        self.sweep_bookmarks(|_, bookmark| Timestamp(bookmark.commit_time) <= cutoff)
    }

    /// Durably deletes every bookmark that is `doomed`.
    pub(super) fn sweep_bookmarks(&self, doomed: impl Fn(LogId, &Bookmark) -> bool) -> Result<()> {
        while self.groups.update(|groups, changes| Ok(groups.sweep(&doomed, changes)))?.sync()? {}
        Ok(())
    }
}
