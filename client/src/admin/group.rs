//! Groups and their bookmarks.

use std::time::Duration;

use tidelog_proto::v1;
use tidelog_proto::v1::seek_request::To;

use super::required;
use crate::transport::Effect;
use crate::{Admin, Error, Offset, Position, Result, Timestamp, Topic};

/// A group's place in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bookmark {
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The next offset to read: one past the last record handled.
    pub offset: Offset,
    /// The epoch that came with the offset, or 0 for the present one. If a power cut has since cost
    /// an `async` topic the end of that epoch, readers are pulled back to where the loss begins.
    pub epoch: u64,
    /// Any text, up to 4,096 bytes.
    pub metadata: String,
    /// When it was committed. The broker sets it.
    pub commit_time: Timestamp,
    /// Unless this is empty, a commit is refused if the topic no longer has this id.
    pub topic_id: String,
}

impl Bookmark {
    /// A bookmark that says to read `offset` next.
    pub fn new(topic: impl Into<String>, partition: u32, offset: Offset) -> Bookmark {
        Bookmark {
            topic: topic.into(),
            partition,
            offset,
            epoch: 0,
            metadata: String::new(),
            commit_time: Timestamp(0),
            topic_id: String::new(),
        }
    }

    /// Attaches text of the application's own.
    #[must_use]
    pub fn with_metadata(self, metadata: impl Into<String>) -> Bookmark {
        Bookmark { metadata: metadata.into(), ..self }
    }

    pub(crate) fn in_epoch(topic: &Topic, partition: u32, offset: Offset, epoch: u64) -> Bookmark {
        Bookmark {
            epoch,
            topic_id: topic.id.clone(),
            ..Bookmark::new(&topic.name, partition, offset)
        }
    }

    fn from_wire(bookmark: v1::Bookmark) -> Bookmark {
        let v1::Bookmark { topic, partition, offset, epoch, metadata, commit_time, topic_id } =
            bookmark;
        let (offset, commit_time) = (Offset(offset), Timestamp(commit_time));
        Bookmark { topic, partition, offset, epoch, metadata, commit_time, topic_id }
    }

    fn into_wire(self) -> v1::Bookmark {
        let Bookmark {
            topic, partition, offset: Offset(offset), epoch, metadata, topic_id, ..
        } = self;
        v1::Bookmark { topic, partition, offset, epoch, metadata, commit_time: 0, topic_id }
    }
}

/// A group in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// The group's name.
    pub name: String,
    /// The topics on which it has bookmarks, by name.
    pub topics: Vec<String>,
}

/// A group's progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// The group's name.
    pub name: String,
    /// An item for each bookmark, by topic name and partition.
    pub progress: Vec<Progress>,
}

/// How far a bookmark is behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The bookmark.
    pub bookmark: Bookmark,
    /// The partition's oldest retained offset.
    pub start_offset: Offset,
    /// The end of what can be read.
    pub end_offset: Offset,
    /// How many records are left to read. Those that expired or were compacted away do not count.
    pub lag: u64,
    /// How long ago the oldest unread record was appended, or zero if there is none.
    pub lag_time: Duration,
    /// Why the figures are missing, if the partition is out of service.
    pub error: Option<Error>,
}

/// A move of a group's bookmarks on one topic.
#[derive(Clone, Debug)]
#[must_use]
pub struct Seek(v1::SeekRequest);

impl Seek {
    /// To `position`, in every partition.
    pub fn to(position: impl Into<Position>) -> Seek {
        let to = Some(To::Position(position.into().into()));
        Seek(v1::SeekRequest { to, ..Default::default() })
    }

    /// By this many offsets from each bookmark, or from the start if there is none, stopping at
    /// either end.
    pub fn by(offsets: i64) -> Seek {
        Seek(v1::SeekRequest { to: Some(To::Shift(offsets)), ..Default::default() })
    }

    /// Only in these partitions, if any are given.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u32>) -> Seek {
        self.0.partitions.extend(partitions);
        self
    }

    /// Reports the move without making it.
    pub fn dry_run(mut self, dry_run: bool) -> Seek {
        self.0.dry_run = dry_run;
        self
    }
}

/// How one bookmark moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// The partition.
    pub partition: u32,
    /// The offset before, if there was a bookmark.
    pub old_offset: Option<Offset>,
    /// The offset after.
    pub new_offset: Offset,
}

impl Admin {
    /// Stores bookmarks, all or none. The group's others stay as they are.
    pub async fn commit(
        &self,
        group: &str,
        bookmarks: impl IntoIterator<Item = Bookmark>,
    ) -> Result<()> {
        let transport = self.transport();
        let bookmarks = bookmarks.into_iter().map(Bookmark::into_wire).collect();
        let request = v1::CommitRequest { group: group.into(), bookmarks };
        transport.call(Effect::Writes, transport.groups().commit(request)).await.map(drop)
    }

    /// Reads a group's bookmarks on `topics`, or on all if that is empty. A group that does not
    /// exist has none.
    pub async fn bookmarks(&self, group: &str, topics: &[&str]) -> Result<Vec<Bookmark>> {
        let transport = self.transport();
        let request = v1::GetBookmarksRequest { group: group.into(), topics: owned(topics) };
        let reply =
            transport.call(Effect::Reads, transport.groups().get_bookmarks(request)).await?;
        Ok(reply.bookmarks.into_iter().map(Bookmark::from_wire).collect())
    }

    /// Lists the groups, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>> {
        let (transport, request) = (self.transport(), v1::ListGroupsRequest {});
        let reply = transport.call(Effect::Reads, transport.groups().list_groups(request)).await?;
        let summary = |v1::GroupSummary { name, topics }| GroupSummary { name, topics };
        Ok(reply.groups.into_iter().map(summary).collect())
    }

    /// Reads a group's bookmarks, with how far each is behind.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        let transport = self.transport();
        let request = v1::DescribeGroupRequest { group: group.into() };
        let reply =
            transport.call(Effect::Reads, transport.groups().describe_group(request)).await?;
        let progress = reply.progress.into_iter().map(|progress| {
            Ok(Progress {
                bookmark: Bookmark::from_wire(required(progress.bookmark, "bookmark")?),
                start_offset: Offset(progress.start_offset),
                end_offset: Offset(progress.end_offset),
                lag: progress.lag,
                lag_time: Duration::from_millis(progress.lag_ms),
                error: progress.error.map(Error::from),
            })
        });
        Ok(GroupDescription { name: reply.name, progress: progress.collect::<Result<_>>()? })
    }

    /// Moves a group's bookmarks on one topic. It makes the group if there is none.
    pub async fn seek_group(&self, group: &str, topic: &str, seek: Seek) -> Result<Vec<Move>> {
        let transport = self.transport();
        let request = v1::SeekRequest { group: group.into(), topic: topic.into(), ..seek.0 };
        let reply = transport.call(Effect::Writes, transport.groups().seek(request)).await?;
        let moves = reply.moves.into_iter().map(|moved| Move {
            partition: moved.partition,
            old_offset: moved.old_offset.map(Offset),
            new_offset: Offset(moved.new_offset),
        });
        Ok(moves.collect())
    }

    /// Deletes a group's bookmarks on `topics`, or the whole group if that is empty, and tells how
    /// many there were.
    pub async fn delete_group(&self, group: &str, topics: &[&str]) -> Result<u64> {
        let transport = self.transport();
        let request = v1::DeleteGroupRequest { group: group.into(), topics: owned(topics) };
        let reply =
            transport.call(Effect::Writes, transport.groups().delete_group(request)).await?;
        Ok(reply.bookmarks)
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}
