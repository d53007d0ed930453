//! Looking at groups: their members, and how far they are behind.

use std::fmt;
use std::time::Duration;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::{Admin, Bookmark, Error, Offset, Result};

/// A partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: u32,
}

impl TopicPartition {
    pub(super) fn from_wire(all: Vec<v1::TopicPartition>) -> Vec<TopicPartition> {
        let convert = |v1::TopicPartition { topic, partition }| TopicPartition { topic, partition };
        all.into_iter().map(convert).collect()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

/// What a group is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// Every partition is held by the member that it is assigned to.
    Stable,
    /// Some partition waits for its old owner to give it up. The others are being read.
    Rebalancing,
}

impl GroupState {
    fn from_wire(state: v1::GroupState) -> GroupState {
        match state {
            v1::GroupState::Empty => GroupState::Empty,
            v1::GroupState::Stable => GroupState::Stable,
            v1::GroupState::Rebalancing => GroupState::Rebalancing,
        }
    }

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            GroupState::Empty => "empty",
            GroupState::Stable => "stable",
            GroupState::Rebalancing => "rebalancing",
        }
    }
}

/// A group in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// The group's name.
    pub name: String,
    /// What it is doing.
    pub state: GroupState,
    /// How many members it has.
    pub members: u32,
    /// The topics that it reads or has bookmarks on, by name.
    pub topics: Vec<String>,
}

/// A group's members and progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// The group's name.
    pub name: String,
    /// What it is doing.
    pub state: GroupState,
    /// Its members, by id.
    pub members: Vec<Member>,
    /// An item for each partition of the topics that it reads or has bookmarks on, in order.
    pub progress: Vec<Progress>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its id, which is new each time that it joins.
    pub id: String,
    /// The id under which it keeps its place over a restart.
    pub static_id: Option<String>,
    /// What it calls itself.
    pub client_name: String,
    /// The address that it joined from.
    pub address: String,
    /// The topics that it subscribes to by name.
    pub topics: Vec<String>,
    /// The patterns that it subscribes to.
    pub patterns: Vec<String>,
    /// The partitions that it reads.
    pub partitions: Vec<TopicPartition>,
    /// The revoked partitions that it has not given up yet.
    pub finishing: Vec<TopicPartition>,
    /// Whether it has closed, and its partitions wait for its static id to return.
    pub away: bool,
}

/// How far a group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The group's bookmark. Without one, the lag counts from the start.
    pub bookmark: Option<Bookmark>,
    /// The id of the member that holds the partition.
    pub member: Option<String>,
    /// The partition's oldest retained offset.
    pub start_offset: Offset,
    /// The end of what can be read.
    pub end_offset: Offset,
    /// How many records are left to read. Those that expired or were compacted away do not count.
    pub lag: u64,
    /// How long ago the oldest unread record was appended, or zero if there is none.
    pub lag_time: Duration,
    /// How long until the TTL takes the oldest unread record, if there is one and it will.
    pub expires_in: Option<Duration>,
    /// Why the figures are missing, if the partition is out of service.
    pub error: Option<Error>,
}

impl Admin {
    /// Lists the groups, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>> {
        let reply = call!(self.client, Reads, groups.list_groups(v1::ListGroupsRequest {})).await?;
        let summaries = reply.groups.into_iter().map(|group| GroupSummary {
            state: GroupState::from_wire(group.state()),
            name: group.name,
            members: group.members,
            topics: group.topics,
        });
        Ok(summaries.collect())
    }

    /// Returns a group's members, and its lag in each partition.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        let request = v1::DescribeGroupRequest { group: group.into() };
        let reply = call!(self.client, Reads, groups.describe_group(request)).await?;
        Ok(GroupDescription {
            state: GroupState::from_wire(reply.state()),
            name: reply.name,
            members: reply.members.into_iter().map(member).collect(),
            progress: reply.progress.into_iter().map(progress).collect::<Result<_>>()?,
        })
    }
}

fn member(member: v1::Member) -> Member {
    Member {
        id: member.id,
        static_id: Some(member.static_id).filter(|id| !id.is_empty()),
        client_name: member.client_name,
        address: member.address,
        topics: member.topics,
        patterns: member.patterns,
        partitions: TopicPartition::from_wire(member.partitions),
        finishing: TopicPartition::from_wire(member.finishing),
        away: member.away,
    }
}

fn progress(progress: v1::Progress) -> Result<Progress> {
    let bookmark = Bookmark::from_wire(required(progress.bookmark, "bookmark")?);
    Ok(Progress {
        topic: bookmark.topic.clone(),
        partition: bookmark.partition,
        bookmark: (!progress.uncommitted).then_some(bookmark),
        member: Some(progress.member_id).filter(|id| !id.is_empty()),
        start_offset: Offset(progress.start_offset),
        end_offset: Offset(progress.end_offset),
        lag: progress.lag,
        lag_time: Duration::from_millis(progress.lag_ms),
        expires_in: progress.expires_in_ms.map(Duration::from_millis),
        error: progress.error.map(Error::from),
    })
}
