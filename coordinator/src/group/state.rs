//! The stored state of a group, and how a record changes it.

use std::collections::BTreeMap;

use tidelog_config::LimitSettings;
use tidelog_protocol::{ErrorKind, Result, Timestamp};

use super::bookmark::Bookmarks;
use super::classic_state::{ClassicGroup, Phase};
use super::indexes::Indexes;
use super::key::Key;
use super::member::Member;
use super::step::Step;
use crate::catalog::check_id;
use crate::state::{Replay, Unreadable, decode, set};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: String,
    pub bookmarks: Bookmarks,
    /// The bookmarks that take effect when a transaction commits, by its producer's id.
    pub pending: BTreeMap<i64, Bookmarks>,
    /// The members to which the broker assigns partitions, by id.
    pub members: BTreeMap<String, Member>,
    /// The members that speak Kafka's classic protocol. While `members` has any, it has these too.
    pub classic: ClassicGroup,
    /// When the last member left, which is when the bookmarks began to age. This time alone does not
    /// make the group exist.
    pub(super) emptied_at: Option<Timestamp>,
    pub(super) indexes: Indexes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    Stable,
    /// Some partition is on its way to another member.
    Rebalancing,
}

#[derive(prost::Message)]
struct EmptiedRecord {
    #[prost(int64, tag = "1")]
    time: i64,
}

impl Group {
    /// A group with no records.
    pub fn new(name: &str) -> Group {
        Group { name: name.to_owned(), ..Group::default() }
    }

    pub fn exists(&self) -> bool {
        self.size() > 0 || self.has_bookmarks() || self.classic.metadata != Default::default()
    }

    /// Whether the log holds anything about the group.
    pub fn has_records(&self) -> bool {
        self.exists() || self.emptied_at.is_some()
    }

    pub(super) fn has_bookmarks(&self) -> bool {
        !self.bookmarks.is_empty() || !self.pending.is_empty()
    }

    /// How many members the group has.
    pub fn size(&self) -> usize {
        self.members.len().max(self.classic.members.len())
    }

    /// Whether the broker assigns the partitions. Otherwise the leader of the classic members does.
    pub fn is_broker_assigned(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn state(&self) -> GroupState {
        let is_moving =
            |member: &Member| member.awaits_target || member.finishing().next().is_some();
        match self.classic.metadata.phase() {
            _ if self.size() == 0 => GroupState::Empty,
            Phase::Joining | Phase::Syncing => GroupState::Rebalancing,
            _ if self.members.values().any(is_moving) => GroupState::Rebalancing,
            _ => GroupState::Stable,
        }
    }

    /// The id of the member that has this static id, whichever protocol it speaks.
    pub(super) fn static_member(&self, static_id: &str) -> Option<&str> {
        let Indexes { static_ids, classic_static_ids, .. } = &self.indexes;
        let index = if self.is_broker_assigned() { static_ids } else { classic_static_ids };
        index.get(static_id.to_owned()).next()
    }

    /// Checks that the group exists or may be created.
    pub(super) fn check_may_exist(&self, step: &mut Step) -> Result<()> {
        check_name(&self.name)?;
        step.output.creates_group = !self.exists();
        if step.output.creates_group {
            check_group_limit(&self.name, step.group_count, step.limits)?;
        }
        Ok(())
    }

    /// Checks that a group of `size` members may take another.
    pub(super) fn check_member_limit(&self, size: usize, step: &Step) -> Result<()> {
        let (name, limit) = (&self.name, step.limits.group_members);
        if size >= limit {
            return Err(ErrorKind::LimitReached
                .because(format!("cannot join group {name:?}: limits.group_members is {limit}")));
        }
        Ok(())
    }

    /// Stores that the last member leaves in this step. A group with no bookmarks needs no such
    /// time, since any bookmark that it gets will have a later commit time.
    pub(super) fn record_emptied(&self, step: &mut Step) {
        if self.has_bookmarks() {
            let record = EmptiedRecord { time: step.time_of_day.0 };
            step.put(&self.name, Key::Emptied, &record);
        }
    }
}

impl Replay for Group {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let (name, key) = Key::parse(key)?;
        assert_eq!(name, self.name, "a step writes only its own group's records");
        match key {
            Key::Bookmark(log) => _ = set(&mut self.bookmarks, log, decode(value)?),
            Key::Pending(producer, log) => {
                let bookmark = decode(value)?;
                let pending = self.pending.entry(producer).or_default();
                set(pending, log, bookmark);
                if pending.is_empty() {
                    self.pending.remove(&producer);
                }
            }
            Key::Member(id) => {
                let member = value.map(Member::decode).transpose()?;
                let old = set(&mut self.members, id.to_owned(), member);
                self.indexes.replace_member(id, old.as_ref(), self.members.get(id));
            }
            Key::ClassicMember(id) => {
                let members = &mut self.classic.members;
                let old = set(members, id.to_owned(), decode(value)?);
                self.indexes.replace_classic_member(id, old.as_ref(), members.get(id));
            }
            Key::ClassicMetadata => self.classic.metadata = decode(value)?.unwrap_or_default(),
            Key::Emptied => {
                self.emptied_at = decode(value)?.map(|EmptiedRecord { time }| Timestamp(time));
            }
        }
        Ok(())
    }
}

/// Every group that has records, by name, as a replay of the whole log leaves them.
#[derive(Default)]
pub struct ReplayedGroups(pub BTreeMap<String, Group>);

impl Replay for ReplayedGroups {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let (name, _) = Key::parse(key)?;
        let group = self.0.entry(name.to_owned()).or_insert_with(|| Group::new(name));
        group.apply(key, value)?;
        if !group.has_records() {
            self.0.remove(name);
        }
        Ok(())
    }
}

pub fn check_name(group: &str) -> Result<()> {
    check_id("a group's name", group)
}

/// Checks that the group `name` may be created while `group_count` others exist.
pub fn check_group_limit(name: &str, group_count: usize, limits: &LimitSettings) -> Result<()> {
    if group_count >= limits.groups {
        return Err(ErrorKind::LimitReached.because(format!(
            "cannot add group {name:?}: limits.groups is {}; delete some that are not used",
            limits.groups
        )));
    }
    Ok(())
}
