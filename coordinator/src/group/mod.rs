//! Consumer groups: their bookmarks and their members. A group exists while it has either.
//!
//! The records of the groups' log are listed in [`key`].
//! All are in one log, so a commit is checked against its member's leases in the same step that
//! stores it.

mod assignor;
mod bookmarks;
pub mod classic;
mod draft;
mod emptied;
mod key;
mod member;
mod membership;
mod pending;
mod polled;
mod ranges;
mod sessions;
mod subscription;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use tidelog_protocol::{ErrorKind, Result};

pub use bookmarks::{Bookmark, Bookmarks, Committer, check_metadata};
pub use member::{Member, Profile};
pub use membership::{Heartbeat, Turn};
pub use polled::Poll;
pub use sessions::Sessions;
pub use subscription::{Subscription, TopicList};

use crate::catalog::{check_id, not_found};
use crate::state::{Replay, Unreadable};
use classic::{Charter, Classic, Peer, Phase};
use emptied::EmptiedTimes;
use key::Key;

#[derive(Default)]
pub struct Groups {
    all: BTreeMap<String, Group>,
    /// Those that time can change: all but the ones that are only bookmarks.
    active: BTreeSet<String>,
    /// The groups in which each producer has bookmarks pending.
    awaiting: BTreeSet<(i64, String)>,
    /// The latest version among the pending bookmarks that are gone.
    last_dropped: u64,
    emptied: EmptiedTimes,
}

#[derive(Clone, Default)]
pub struct Group {
    pub bookmarks: Bookmarks,
    /// Those that count once a transaction commits, by its producer's id.
    pub pending: BTreeMap<i64, Bookmarks>,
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
        self.get(group)
            .ok_or_else(|| not_found(ErrorKind::GroupNotFound, "group", group, self.all.keys()))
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
            (Key::Pending(producer, log), None) => {
                let pending = group.pending.entry(producer).or_default();
                let dropped = pending.remove(&log).map_or(0, |bookmark| bookmark.version);
                self.last_dropped = self.last_dropped.max(dropped);
                if pending.is_empty() {
                    group.pending.remove(&producer);
                    self.awaiting.remove(&(producer, name.to_owned()));
                }
            }
            (Key::Pending(producer, log), Some(value)) => {
                let bookmark = Bookmark::decode(value).map_err(Unreadable::because)?;
                group.pending.entry(producer).or_default().insert(log, bookmark);
                self.awaiting.insert((producer, name.to_owned()));
            }
            (Key::Member(id), None) => drop(group.members.remove(id)),
            (Key::Member(id), Some(value)) => {
                group.members.insert(id.to_owned(), Member::decode(value)?);
            }
            (Key::Charter, value) => {
                group.classic.charter =
                    Charter::decode(value.unwrap_or_default()).map_err(Unreadable::because)?;
            }
            (Key::Emptied, value) => self.emptied.apply(name, value)?,
            (Key::Peer(id), None) => drop(group.classic.members.remove(id)),
            (Key::Peer(id), Some(value)) => {
                let peer = Peer::decode(value).map_err(Unreadable::because)?;
                group.classic.members.insert(id.to_owned(), peer);
            }
        }
        let is_bare = group.size() == 0 && group.bookmarks.is_empty() && group.pending.is_empty();
        if is_bare && group.classic == Classic::default() {
            self.all.remove(name);
            self.active.remove(name);
        } else if is_bare || group.size() > 0 {
            self.active.insert(name.to_owned());
        } else {
            self.active.remove(name);
        }
        self.emptied.note_group(name, self.all.contains_key(name));
        Ok(())
    }
}

pub fn check_name(group: &str) -> Result<()> {
    check_id("a group's name", group)
}
