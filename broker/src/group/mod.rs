//! Consumer groups: their bookmarks and their members. A group exists while it has either.
//!
//! | Record's key                                     | Record's value          |
//! |--------------------------------------------------|-------------------------|
//! | 1, topic UUID, partition u32 (big-endian), group | A [`Bookmark`], or null |
//! | 2, the group's length u8, group, member id       | A [`Member`], or null   |
//! | 3, group                                         | A classic group's charter, or null |
//! | 4, the group's length u8, group, member id       | A member of a classic group, or null |
//!
//! All are in one log, so a commit is checked against its member's leases in the same step that
//! stores it.

mod assignor;
mod bookmarks;
pub mod classic;
mod draft;
mod member;
mod membership;
mod polled;
mod ranges;
mod sessions;
mod subscription;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Buf;
use prost::Message;
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

pub use bookmarks::{Bookmark, Bookmarks, Committer, check_metadata};
pub use member::{Member, Profile};
pub use membership::{Heartbeat, Turn};
pub use polled::Poll;
pub use sessions::Sessions;
pub use subscription::{Subscription, TopicList};

use crate::catalog::suggest;
use crate::log::LogId;
use crate::partition::{Replay, Unreadable};
use classic::{Charter, Classic, Peer, Phase};

const KIND_BOOKMARK: u8 = 1;
const KIND_MEMBER: u8 = 2;
const KIND_CHARTER: u8 = 3;
const KIND_PEER: u8 = 4;
const MAX_NAME_LEN: usize = 255;

#[derive(Default)]
pub struct Groups {
    all: BTreeMap<String, Group>,
    /// Those that time can change: all but the ones that are only bookmarks.
    active: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Group {
    pub bookmarks: Bookmarks,
    /// By id.
    pub members: BTreeMap<String, Member>,
    /// It has members only while `members` is empty.
    pub classic: Classic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    Stable,
    /// Some partition waits for its old owner to give it up.
    Rebalancing,
}

impl Group {
    pub fn state(&self) -> GroupState {
        let is_moving = self.members.values().any(|member| member.finishing().next().is_some());
        match self.classic.charter.phase() {
            _ if self.size() == 0 => GroupState::Empty,
            Phase::Joining | Phase::Syncing => GroupState::Rebalancing,
            _ if is_moving => GroupState::Rebalancing,
            _ => GroupState::Stable,
        }
    }

    pub fn is_assigned_in_ranges(&self) -> bool {
        ranges::are_wanted(self.members.values())
    }

    /// How many members it has.
    pub fn size(&self) -> usize {
        self.members.len() + self.classic.members.len()
    }
}

impl Groups {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.all.iter()
    }

    pub fn get(&self, group: &str) -> Option<&Group> {
        self.all.get(group)
    }

    pub fn existing(&self, group: &str) -> Result<&Group> {
        check_name(group)?;
        self.get(group).ok_or_else(|| {
            let advice =
                suggest(group, self.all.keys()).map(|other| format!("; did you mean {other:?}?"));
            let advice = advice.unwrap_or_default();
            ErrorKind::GroupNotFound.because(format!("group {group:?} does not exist{advice}"))
        })
    }

    /// Checks that the group exists or may be made.
    fn check_room(&self, group: &str, max_groups: usize) -> Result<()> {
        check_name(group)?;
        if self.all.len() >= max_groups && !self.all.contains_key(group) {
            return Err(ErrorKind::LimitReached.because(format!(
                "cannot add group {group:?}: limits.groups is {max_groups}; delete some that are \
                 not used"
            )));
        }
        Ok(())
    }
}

impl Replay for Groups {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let (name, item) = Key::parse(key).ok_or_else(|| Unreadable::because("an unknown key"))?;
        let group = self.all.entry(name.to_owned()).or_default();
        match (item, value) {
            (Key::Bookmark(log), None) => drop(group.bookmarks.remove(&log)),
            (Key::Bookmark(log), Some(value)) => {
                group.bookmarks.insert(log, Bookmark::decode(value).map_err(Unreadable::because)?);
            }
            (Key::Member(id), None) => drop(group.members.remove(id)),
            (Key::Member(id), Some(value)) => {
                group.members.insert(id.to_owned(), Member::decode(value)?);
            }
            (Key::Charter, value) => {
                group.classic.charter =
                    Charter::decode(value.unwrap_or_default()).map_err(Unreadable::because)?;
            }
            (Key::Peer(id), None) => drop(group.classic.members.remove(id)),
            (Key::Peer(id), Some(value)) => {
                let peer = Peer::decode(value).map_err(Unreadable::because)?;
                group.classic.members.insert(id.to_owned(), peer);
            }
        }
        let is_bare = group.size() == 0 && group.bookmarks.is_empty();
        if is_bare && group.classic == Classic::default() {
            self.all.remove(name);
            self.active.remove(name);
        } else if is_bare || group.size() > 0 {
            self.active.insert(name.to_owned());
        } else {
            self.active.remove(name);
        }
        Ok(())
    }
}

/// What a record is about, within its group.
enum Key<'a> {
    Bookmark(LogId),
    Member(&'a str),
    Charter,
    Peer(&'a str),
}

impl Key<'_> {
    fn encode(&self, group: &str) -> Vec<u8> {
        let group = group.as_bytes();
        match self {
            Key::Bookmark(LogId { topic, partition }) => {
                [&[KIND_BOOKMARK][..], topic.as_bytes(), &partition.to_be_bytes(), group].concat()
            }
            Key::Member(id) => [&[KIND_MEMBER, group.len() as u8], group, id.as_bytes()].concat(),
            Key::Charter => [&[KIND_CHARTER], group].concat(),
            Key::Peer(id) => [&[KIND_PEER, group.len() as u8], group, id.as_bytes()].concat(),
        }
    }

    fn parse(mut key: &[u8]) -> Option<(&str, Key<'_>)> {
        match key.try_get_u8().ok()? {
            KIND_BOOKMARK => {
                let topic = Uuid::from_u128(key.try_get_u128().ok()?);
                let partition = key.try_get_u32().ok()?;
                Some((str::from_utf8(key).ok()?, Key::Bookmark(LogId { topic, partition })))
            }
            KIND_CHARTER => Some((str::from_utf8(key).ok()?, Key::Charter)),
            kind @ (KIND_MEMBER | KIND_PEER) => {
                let len = key.try_get_u8().ok()?;
                let (group, id) = str::from_utf8(key).ok()?.split_at_checked(len.into())?;
                Some((group, if kind == KIND_PEER { Key::Peer(id) } else { Key::Member(id) }))
            }
            _ => None,
        }
    }
}

pub fn check_name(group: &str) -> Result<()> {
    check_label("a group's name", group)
}

fn check_label(what: &str, text: &str) -> Result<()> {
    let message = match text.len() {
        0 => format!("{what} cannot be empty"),
        len if len > MAX_NAME_LEN => format!("{what} has at most {MAX_NAME_LEN} bytes, not {len}"),
        _ if text.contains(char::is_control) => {
            format!("{text:?} cannot be {what}: it has a control character")
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(message))
}
