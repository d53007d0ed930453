//! Storing and deleting bookmarks, and who may.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_protocol::{ErrorKind, Result, Timestamp};
use uuid::Uuid;

use super::classic::Identity;
use super::draft::Draft;
use super::{Group, Groups, Key, Turn};
use crate::catalog::check_id_copies;
use crate::state::Changes;
use tidelog_storage::log::LogId;

const MAX_METADATA_LEN: usize = 4096;
/// One sweep stops once it has deleted this many bytes of keys.
const MAX_SWEPT_BYTES: usize = 1 << 20;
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
    /// Orders the commits, so that a transaction which ends late does not undo a later one.
    #[prost(uint64, tag = "5")]
    pub version: u64,
    /// What a Kafka client committed, if that was below 0. `offset` then means nothing.
    #[prost(sint64, optional, tag = "6")]
    pub negative_offset: Option<i64>,
    /// The leader epoch that a Kafka client committed, which is -1 if it gave none. Unlike `epoch`,
    /// it is only kept to be given back.
    #[prost(sint32, optional, tag = "7")]
    pub leader_epoch: Option<i32>,
    /// Whether it was reset to the partition's start. A Kafka consumer that resumes at it is then
    /// served from the start even if that has moved on, where it would otherwise jump to the end.
    #[prost(bool, tag = "8")]
    pub is_reset_to_start: bool,
}

pub type Bookmarks = BTreeMap<LogId, Bookmark>;

/// Who commits.
pub enum Committer<'a> {
    /// A member, with the lease under which it read each partition.
    Member { id: &'a str, leases: &'a BTreeMap<LogId, u64> },
    /// A member that speaks either of Kafka's protocols. Its generation may be an epoch.
    Kafka(&'a Identity),
    /// An old Kafka producer, which does not say for which member it commits.
    Unnamed,
    /// Someone who may not while the group has members.
    Outsider,
    /// An operator who overrules the members. They begin again from the new bookmarks.
    Forced,
}

impl Groups {
    /// With a producer's id, the bookmarks wait for the outcome of its transaction.
    pub fn commit(
        &self,
        transaction: Option<i64>,
        name: &str,
        committer: Committer,
        bookmarks: &Bookmarks,
        turn: &mut Turn,
    ) -> Result<()> {
        self.check_room(name, turn.limits.groups)?;
        bookmarks.values().try_for_each(|bookmark| check_metadata(&bookmark.metadata))?;
        let stored = self.get(name).map(|group| &group.bookmarks);
        let new = bookmarks.keys().filter(|log| stored.is_none_or(|it| !it.contains_key(log)));
        check_id_copies("a group's name", name, stored.map_or(0, Bookmarks::len) + new.count())?;
        match committer {
            Committer::Member { id, leases } => self.check_leases(name, id, leases, turn)?,
            Committer::Kafka(who) if self.get(name).is_some_and(|it| !it.members.is_empty()) => {
                self.check_polled_commit(name, &who.id, who.generation, bookmarks.keys())?;
            }
            Committer::Kafka(who) => match self.check_classic_commit(who, turn) {
                // Whoever gets the partitions next waits for the outcome.
                Err(why) if transaction.is_some() && why.kind() == ErrorKind::Rebalancing => {}
                checked => checked?,
            },
            Committer::Unnamed => {}
            Committer::Outsider => self.check_empty(name)?,
            Committer::Forced => {
                self.dissolve_classic(name, turn);
                let mut draft = Draft::of(self, name, turn);
                draft.renew_leases(|log| bookmarks.contains_key(log));
                draft.record();
            }
        }
        for (log, bookmark) in bookmarks {
            let key = transaction.map_or(Key::Bookmark(*log), |id| Key::Pending(id, *log));
            let version = turn.changes.version();
            turn.changes.put(&key.encode(name), &Bookmark { version, ..bookmark.clone() });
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
        let Some(group) = self.get(name).filter(|it| it.size() > 0) else { return Ok(()) };
        let native = group.members.iter().map(|(id, member)| {
            let away = ", which has closed, and keeps its place until its session times out";
            member.profile.describe(id) + if member.away { away } else { "" }
        });
        let classic = group.classic.members.iter().map(|(id, peer)| peer.profile().describe(id));
        let mut names: Vec<_> = native.chain(classic).take(MAX_MEMBERS_NAMED).collect();
        if group.size() > names.len() {
            names.push(format!("and {} more", group.size() - names.len()));
        }
        Err(ErrorKind::GroupActive.because(format!(
            "group {name:?} has members, and only they may change its bookmarks: {}",
            names.join(", ")
        )))
    }

    /// Deletes the group's bookmarks on these topics, or else the group, and tells how many.
    pub fn delete(
        &self,
        name: &str,
        topics: &BTreeSet<Uuid>,
        changes: &mut Changes,
    ) -> Result<usize> {
        let group = self.existing(name)?;
        self.check_empty(name)?;
        let is_chosen = |log: &LogId| topics.is_empty() || topics.contains(&log.topic);
        self.erase(name, is_chosen, changes);
        if topics.is_empty() {
            self.forget_classic(name, changes);
        }
        Ok(group.bookmarks.keys().filter(|log| is_chosen(log)).count())
    }

    /// Deletes the `chosen` bookmarks, pending ones too, whoever the group's members are.
    pub fn erase(&self, name: &str, chosen: impl Fn(&LogId) -> bool, changes: &mut Changes) {
        let all = self.get(name).into_iter().flat_map(Group::all_bookmarks);
        all.filter(|(_, log, _)| chosen(log))
            .for_each(|(key, ..)| changes.delete(&key.encode(name)));
    }

    /// Deletes bookmarks that are `doomed`, in any group, and tells whether there may be more.
    /// `doomed` is told since when each has had neither a commit nor a member, unless it has one.
    pub fn sweep(
        &self,
        doomed: impl Fn(Option<Timestamp>, LogId, &Bookmark) -> bool,
        changes: &mut Changes,
    ) -> bool {
        let mut swept_bytes = 0;
        for (name, group) in self.iter() {
            let emptied = self.emptied.get(name);
            for (key, log, bookmark) in group.all_bookmarks() {
                let last_used = emptied.max(Some(Timestamp(bookmark.commit_time)));
                if !doomed(last_used.filter(|_| group.size() == 0), log, bookmark) {
                    continue;
                }
                let key = key.encode(name);
                changes.delete(&key);
                swept_bytes += key.len();
                if swept_bytes >= MAX_SWEPT_BYTES {
                    return true;
                }
            }
        }
        false
    }
}

impl Group {
    /// The topics on which it has bookmarks, pending ones included.
    pub fn bookmarked_topics(&self) -> BTreeSet<Uuid> {
        self.all_bookmarks().map(|(_, log, _)| log.topic).collect()
    }

    fn all_bookmarks(&self) -> impl Iterator<Item = (Key<'_>, LogId, &Bookmark)> {
        let stored = self.bookmarks.iter().map(|(log, it)| (Key::Bookmark(*log), *log, it));
        stored.chain(self.pending.iter().flat_map(|(producer, bookmarks)| {
            bookmarks.iter().map(|(log, it)| (Key::Pending(*producer, *log), *log, it))
        }))
    }
}

pub fn check_metadata(metadata: &str) -> Result<()> {
    match metadata.len() {
        0..=MAX_METADATA_LEN => Ok(()),
        len => Err(ErrorKind::InvalidArgument.because(format!(
            "a bookmark's metadata has at most {MAX_METADATA_LEN} bytes, not {len}"
        ))),
    }
}
