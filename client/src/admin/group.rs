//! Groups' bookmarks.

use tidelog_proto::v1;
use tidelog_proto::v1::seek_request::To;

use crate::call::call;
use crate::{Admin, Offset, Position, Result, Timestamp};

/// A group's committed offset in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bookmark {
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The next offset to read: one past the last record handled.
    pub offset: Offset,
    /// The epoch that the offset was read in, or 0 for the current one. If a power cut has since
    /// cost an `async` topic the end of that epoch, readers go back to the first offset that was
    /// lost.
    pub epoch: u64,
    /// Any text, up to 4,096 bytes.
    pub metadata: String,
    /// When it was committed. The broker sets it.
    pub commit_time: Timestamp,
    /// Unless this is empty, a commit is refused if the topic no longer has this id.
    pub topic_id: String,
    /// The lease under which a member read the record that this bookmark came from, or else 0.
    pub(crate) lease: u64,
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
            lease: 0,
        }
    }

    /// Attaches text of the application's own.
    #[must_use]
    pub fn with_metadata(self, metadata: impl Into<String>) -> Bookmark {
        Bookmark { metadata: metadata.into(), ..self }
    }

    pub(crate) fn from_wire(bookmark: v1::Bookmark) -> Bookmark {
        let v1::Bookmark { topic, partition, epoch, metadata, topic_id, lease, .. } = bookmark;
        let (offset, commit_time) = (Offset(bookmark.offset), Timestamp(bookmark.commit_time));
        Bookmark { topic, partition, offset, epoch, metadata, commit_time, topic_id, lease }
    }

    /// Returns the request that commits `bookmarks`. `member_id` is empty for a caller outside the group.
    pub(crate) fn commit_request(
        group: &str,
        member_id: &str,
        bookmarks: impl IntoIterator<Item = Bookmark>,
    ) -> v1::CommitRequest {
        let bookmarks = bookmarks.into_iter().map(Bookmark::into_wire).collect();
        let (group, member_id) = (group.into(), member_id.into());
        v1::CommitRequest { group, bookmarks, member_id, transaction: None }
    }

    fn into_wire(self) -> v1::Bookmark {
        let Bookmark { topic, partition, epoch, metadata, topic_id, lease, .. } = self;
        let offset = self.offset.0;
        v1::Bookmark { topic, partition, offset, epoch, metadata, commit_time: 0, topic_id, lease }
    }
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

    /// Moves them even though the group has members, who then begin again at the new position.
    pub fn force(mut self, force: bool) -> Seek {
        self.0.force = force;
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
    /// How many unread records the move passes over. With no bookmark, they count from the start.
    pub skipped: u64,
    /// How many records the move has the group read again.
    pub repeated: u64,
}

/// What was deleted with a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeletedGroup {
    /// How many bookmarks it had.
    pub bookmarks: u64,
    /// The topics in which its [stream job](crate::stream) kept its state, by name.
    pub job_topics: Vec<String>,
}

impl Admin {
    /// Stores bookmarks, all or none. The group's others stay as they are. It is refused while
    /// the group has members.
    pub async fn commit(
        &self,
        group: &str,
        bookmarks: impl IntoIterator<Item = Bookmark>,
    ) -> Result<()> {
        let request = Bookmark::commit_request(group, "", bookmarks);
        call!(self.client, Overwrites, groups.commit(request)).await.map(drop)
    }

    /// Reads a group's bookmarks on `topics`, or on all if that is empty. A group that does not
    /// exist has none.
    pub async fn bookmarks(&self, group: &str, topics: &[&str]) -> Result<Vec<Bookmark>> {
        self.read_bookmarks(group, topics, false).await
    }

    /// With `stable`, this waits for the open transactions that may still move the bookmarks.
    pub(crate) async fn read_bookmarks(
        &self,
        group: &str,
        topics: &[&str],
        stable: bool,
    ) -> Result<Vec<Bookmark>> {
        let request =
            v1::GetBookmarksRequest { group: group.into(), topics: owned(topics), stable };
        let reply = call!(self.client, Reads, groups.get_bookmarks(request)).await?;
        Ok(reply.bookmarks.into_iter().map(Bookmark::from_wire).collect())
    }

    /// Moves a group's bookmarks on one topic. The group is created if it does not exist.
    pub async fn seek_group(&self, group: &str, topic: &str, seek: Seek) -> Result<Vec<Move>> {
        let request = v1::SeekRequest { group: group.into(), topic: topic.into(), ..seek.0 };
        let reply = call!(self.client, Writes, groups.seek(request)).await?;
        let moves = reply.moves.into_iter().map(|moved| Move {
            partition: moved.partition,
            old_offset: moved.old_offset.map(Offset),
            new_offset: Offset(moved.new_offset),
            skipped: moved.skipped,
            repeated: moved.repeated,
        });
        Ok(moves.collect())
    }

    /// Deletes a group's bookmarks on `topics`, and returns how many there were. With no topics, it
    /// deletes the whole group, as [`reset_group`](Admin::reset_group) does.
    pub async fn delete_group(&self, group: &str, topics: &[&str]) -> Result<u64> {
        let request = v1::DeleteGroupRequest { group: group.into(), topics: owned(topics) };
        let reply = call!(self.client, Writes, groups.delete_group(request)).await?;
        Ok(reply.bookmarks)
    }

    /// Deletes a group that has no members, with its bookmarks and the topics of its
    /// [stream job](crate::stream), so that it reads from the start again.
    pub async fn reset_group(&self, group: &str) -> Result<DeletedGroup> {
        let request = v1::DeleteGroupRequest { group: group.into(), topics: Vec::new() };
        let reply = call!(self.client, Writes, groups.delete_group(request)).await?;
        Ok(DeletedGroup { bookmarks: reply.bookmarks, job_topics: reply.job_topics })
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}
