//! Moving a group's bookmarks on one topic, and telling what that skips or repeats.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_coordinator::group::{Bookmark, Bookmarks, Committer};
use tidelog_protocol::{ErrorKind, Offset, Position, Result};
use tidelog_storage::folder::Replica;

use super::Groups;
use super::bookmarks::for_native_reader;
use crate::partitions::{Partitions, Query, ReadFrom, Topic, out_of_range};

pub struct Seek<'a> {
    /// The partitions to move, or none for all. [`SeekTo::Offsets`] names its own instead.
    pub partitions: &'a [u32],
    pub to: SeekTo<'a>,
    pub dry_run: bool,
    /// Whether to overrule the group's members.
    pub force: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum SeekTo<'a> {
    Position(ReadFrom),
    /// This many offsets on from the bookmark, or from the start if there is none.
    Shift(i64),
    /// An offset for each partition that is to move, such as those that a dry run has given.
    Offsets(&'a BTreeMap<u32, Offset>),
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub partition: u32,
    pub old: Option<Offset>,
    pub new: Offset,
    /// How many unread records the seek skips. With no bookmark, they count from the start.
    pub skipped: u64,
    /// How many records the group will read again.
    pub repeated: u64,
}

impl Groups {
    /// Moves the group's bookmarks on one topic, all together.
    pub async fn seek(&self, group: &str, topic: &Topic, seek: Seek<'_>) -> Result<Vec<Move>> {
        let Seek { partitions, to, dry_run, force } = seek;
        let replicas = match to {
            SeekTo::Offsets(offsets) if offsets.is_empty() => {
                return Err(ErrorKind::InvalidArgument.because("a seek needs at least one offset"));
            }
            SeekTo::Offsets(offsets) => topic.select(&Vec::from_iter(offsets.keys().copied()))?,
            _ => topic.select(partitions)?,
        };
        let mut stored = self.stored_bookmarks(group).committed().await?;
        let (mut moves, mut bookmarks) = (Vec::new(), Bookmarks::new());
        let query = |replica: &Arc<Replica>| {
            let partition = replica.id.partition;
            let to = match to {
                SeekTo::Position(position) => Target::Position(position),
                SeekTo::Shift(by) => Target::Shift(by),
                SeekTo::Offsets(offsets) => Target::Position(ReadFrom {
                    position: Position::Offset(offsets[&partition]),
                    ..ReadFrom::default()
                }),
            };
            (partition, PlanMove { stored: stored.remove(&replica.id), to })
        };
        let queries = replicas.iter().map(query).collect();
        for planned in self.partitions.ask_each(topic, queries).await {
            let (moved, bookmark) = planned?;
            bookmarks.insert(topic.log(moved.partition), bookmark);
            moves.push(moved);
        }
        if !dry_run {
            let committer = if force { Committer::Forced } else { Committer::Outsider };
            self.store_bookmarks(group, committer, bookmarks, None, false).committed().await?;
            tracing::info!(group, topic = topic.def.name(), ?to, force, "moved bookmarks");
        }
        Ok(moves)
    }
}

/// Works out where one bookmark is to go.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlanMove {
    stored: Option<Bookmark>,
    to: Target,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Target {
    Position(ReadFrom),
    Shift(i64),
}

impl Query for PlanMove {
    const NAME: &str = "plan-move";
    type Reply = (Move, Bookmark);

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Self::Reply> {
        let (replica, to) = (topic.replica(partition)?, self.to);
        let old = self.stored.clone().and_then(|it| for_native_reader(replica, it));
        let snapshot = replica.snapshot()?;
        let (start, end) = (snapshot.view.start, snapshot.view.end);
        let old =
            old.map(|old| replica.truncate_to_epoch(Offset(old.offset), old.epoch)).transpose()?;
        let new = match to {
            Target::Position(to) => snapshot.resolve(to.position, to.epoch)?,
            Target::Shift(by) => {
                Offset(old.unwrap_or(start).0.saturating_add_signed(by)).clamp(start, end)
            }
        };
        if !(start..=end).contains(&new) {
            return Err(out_of_range(topic, partition, new, &snapshot));
        }
        let from = old.unwrap_or(start).clamp(start, end);
        let records = snapshot.read(|view| view.count(from.min(new)..from.max(new)))?;
        let (skipped, repeated) = if from < new { (records, 0) } else { (0, records) };
        let bookmark = Bookmark {
            offset: new.0,
            epoch: snapshot.epoch,
            commit_time: partitions.now().0,
            is_reset_to_start: new < end
                && matches!(to, Target::Position(ReadFrom { position: Position::Start, .. })),
            ..Bookmark::default()
        };
        Ok((Move { partition, old, new, skipped, repeated }, bookmark))
    }
}
