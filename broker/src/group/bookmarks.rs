//! Storing and deleting bookmarks, and who may.

use std::collections::BTreeMap;

use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

use super::draft::Draft;
use super::{Group, Groups, Key, Turn};
use crate::log::LogId;
use crate::partition::Changes;

const MAX_METADATA_LEN: usize = 4096;
/// The most bookmarks that one sweep deletes.
const MAX_SWEPT: usize = 10_000;
const MAX_MEMBERS_NAMED: usize = 10;

/// A group's place in one partition.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Bookmark {
    /// The next offset to read.
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// The partition's epoch when the offset was read.
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    #[prost(string, tag = "3")]
    pub metadata: String,
    #[prost(int64, tag = "4")]
    pub commit_time: i64,
}

pub type Bookmarks = BTreeMap<LogId, Bookmark>;

/// Who commits.
pub enum Committer<'a> {
    /// A member, with the lease under which it read each partition.
    Member { id: &'a str, leases: &'a BTreeMap<LogId, u64> },
    /// Someone who may not while the group has members.
    Outsider,
    /// An operator who overrules the members. They begin again from the new bookmarks.
    Forced,
}

impl Groups {
    pub fn commit(
        &self,
        name: &str,
        committer: Committer,
        bookmarks: &Bookmarks,
        turn: &mut Turn,
    ) -> Result<()> {
        self.check_room(name, turn.limits.groups)?;
        let mut lengths = bookmarks.values().map(|bookmark| bookmark.metadata.len());
        if let Some(len) = lengths.find(|len| *len > MAX_METADATA_LEN) {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "a bookmark's metadata has at most {MAX_METADATA_LEN} bytes, not {len}"
            )));
        }
        match committer {
            Committer::Member { id, leases } => self.check_leases(name, id, leases, turn)?,
            Committer::Outsider => self.check_empty(name)?,
            Committer::Forced => {
                let mut draft = Draft::of(self, name, turn);
                draft.renew_leases(|log| bookmarks.contains_key(log));
                draft.record();
            }
        }
        for (log, bookmark) in bookmarks {
            turn.changes.put(&Key::Bookmark(*log).encode(name), bookmark);
        }
        Ok(())
    }

    fn check_leases(
        &self,
        name: &str,
        id: &str,
        leases: &BTreeMap<LogId, u64>,
        turn: &Turn,
    ) -> Result<()> {
        let held = &self.member(name, id)?.leases;
        let is_lost =
            |(log, lease): &(&LogId, &u64)| held.get(log).is_none_or(|it| it.id != **lease);
        let Some((log, _)) = leases.iter().find(is_lost) else { return Ok(()) };
        Err(ErrorKind::PartitionLost.because(format!(
            "cannot commit in partition {} of topic {:?}: group {name:?} has given it to another \
             member, or its bookmark was moved",
            log.partition,
            turn.topics.name_of(log.topic).unwrap_or_default(),
        )))
    }

    /// Refuses a group that has members, and says who they are.
    pub fn check_empty(&self, name: &str) -> Result<()> {
        let Some(Group { members, .. }) = self.get(name).filter(|it| !it.members.is_empty()) else {
            return Ok(());
        };
        let named = members.iter().take(MAX_MEMBERS_NAMED);
        let mut names: Vec<_> = named.map(|(id, member)| member.profile.describe(id)).collect();
        if members.len() > names.len() {
            names.push(format!("and {} more", members.len() - names.len()));
        }
        Err(ErrorKind::GroupActive.because(format!(
            "group {name:?} has members, and only they may change its bookmarks: {}",
            names.join(", ")
        )))
    }

    /// Deletes the group's bookmarks on the topics that are `chosen`.
    pub fn delete(
        &self,
        name: &str,
        chosen: impl Fn(Uuid) -> bool,
        changes: &mut Changes,
    ) -> Result<()> {
        let logs = self.existing(name)?.bookmarks.keys().filter(|log| chosen(log.topic));
        self.check_empty(name)?;
        logs.for_each(|log| changes.delete(&Key::Bookmark(*log).encode(name)));
        Ok(())
    }

    /// Deletes bookmarks that are `doomed`, in any group, and tells whether there may be more.
    pub fn sweep(
        &self,
        doomed: impl Fn(&Group, LogId, &Bookmark) -> bool,
        changes: &mut Changes,
    ) -> bool {
        for (name, group) in self.iter() {
            for (log, _) in group.bookmarks.iter().filter(|(log, it)| doomed(group, **log, it)) {
                changes.delete(&Key::Bookmark(*log).encode(name));
                if changes.len() >= MAX_SWEPT {
                    return true;
                }
            }
        }
        false
    }
}
