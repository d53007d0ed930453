//! Kafka's consumer protocol (KIP-848), on the native coordinator.
//!
//! Such a member polls, and one heartbeat does for joining, changing its subscription and leaving.
//! Its *epoch* is its version, counted from when it joined so that it fits in 31 bits.

use std::collections::BTreeSet;

use tidelog_protocol::{Error, ErrorKind, Result};

use super::{Groups, Heartbeat, Member, Profile, Subscription, Turn};
use tidelog_storage::log::LogId;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
const LEAVE_FOR_A_WHILE: i32 = -2;

/// A heartbeat. What is `None` has not changed since the last.
pub struct Poll {
    pub group: String,
    pub id: String,
    pub epoch: i32,
    /// Of its subscription only the user counts, and the rest only on joining.
    pub profile: Profile,
    pub topics: Option<Vec<String>>,
    pub pattern: Option<String>,
    pub owned: Option<BTreeSet<LogId>>,
}

impl Poll {
    pub fn is_leaving(&self) -> bool {
        matches!(self.epoch, LEAVE | LEAVE_FOR_A_WHILE)
    }
}

impl Member {
    /// It stops at the largest number, with which the member is fenced and joins again.
    pub fn epoch(&self) -> i32 {
        i32::try_from(self.version - self.joined_in + 1).unwrap_or(i32::MAX)
    }

    fn version_in(&self, epoch: i32) -> Option<u64> {
        let is_known = (1..=self.epoch()).contains(&epoch) && epoch < i32::MAX;
        is_known.then(|| self.joined_in + epoch as u64 - 1)
    }
}

impl Groups {
    pub fn poll(&self, poll: &Poll, turn: &mut Turn) -> Result<()> {
        let Poll { group: name, id, epoch, profile, .. } = poll;
        if *epoch == JOIN {
            return self.join_polled(poll, turn);
        }
        self.check_not_replaced(name, id, &profile.static_id)?;
        let member = self.member(name, id)?;
        if poll.is_leaving() {
            self.leave(name, id, *epoch == LEAVE_FOR_A_WHILE, turn);
            return Ok(());
        }
        let version = member.version_in(*epoch).ok_or_else(|| stale(name))?;
        let subscription = poll.subscription(member.profile.subscription.clone());
        let offered = &mut turn.sessions.of(name).member(id, turn.now).offered;
        if poll.owned.is_some() {
            offered.clone_from(&poll.owned);
        }
        let offered = offered.clone();
        if subscription != member.profile.subscription {
            // What it has given up is taken at its next heartbeat, which follows soon.
            return self.join(name, id, Profile { subscription, ..member.profile.clone() }, turn);
        }
        let is_finishing = &|log| offered.as_ref().is_none_or(|offered| offered.contains(&log));
        self.heartbeat(name, id, Heartbeat { version, is_finishing }, turn)
    }

    fn join_polled(&self, poll: &Poll, turn: &mut Turn) -> Result<()> {
        let Poll { group: name, id, profile, .. } = poll;
        let mut members = self.get(name).into_iter().flat_map(|group| &group.members);
        let holds_it = |(other, it): (&String, &Member)| {
            other != id && !it.away && it.profile.static_id == profile.static_id
        };
        if !profile.static_id.is_empty() && members.any(holds_it) {
            return Err(ErrorKind::GroupActive.because(format!(
                "a member of group {name:?} still has the static id {:?}",
                profile.static_id
            )));
        }
        let subscription = poll.subscription(Subscription::default());
        self.join_afresh(name, id, Profile { subscription, ..profile.clone() }, turn)?;
        turn.sessions.of(name).member(id, turn.now).offered = Some(BTreeSet::new());
        Ok(())
    }

    /// Takes note that the member is being told its assignment. It reports what it owns only when
    /// that changes, so until its next report it may own anything that it was told of.
    pub fn offer(&self, name: &str, id: &str, turn: &mut Turn) -> Result<&Member> {
        let member = self.member(name, id)?;
        if let Some(offered) = &mut turn.sessions.of(name).member(id, turn.now).offered {
            offered.extend(member.assigned().map(|(log, _)| log));
        }
        Ok(member)
    }

    /// Refuses bookmarks to a member that has lost its place, so that it does not begin to read. An
    /// earlier epoch is accepted, because a member's epoch rises before the member is told.
    pub fn check_polled_fetch(&self, name: &str, id: &str, epoch: i32) -> Result<()> {
        if self.get(name).is_none_or(|group| group.members.is_empty()) {
            return Ok(());
        }
        self.member(name, id)?.version_in(epoch).map(drop).ok_or_else(|| stale(name))
    }

    /// A member that is up to date may commit anywhere, as in Kafka. One that is behind may only
    /// where it has held the lease since.
    pub(super) fn check_polled_commit<'a>(
        &self,
        name: &str,
        id: &str,
        epoch: i32,
        mut logs: impl Iterator<Item = &'a LogId>,
    ) -> Result<()> {
        let member = self.member(name, id)?;
        let version = member.version_in(epoch).ok_or_else(|| stale(name))?;
        let is_held = |log| member.leases.get(log).is_some_and(|lease| lease.id <= version);
        if version == member.version || logs.all(is_held) {
            return Ok(());
        }
        Err(ErrorKind::PartitionLost.because(format!("group {name:?} has since moved a partition")))
    }
}

impl Poll {
    fn subscription(&self, Subscription { topics, patterns, .. }: Subscription) -> Subscription {
        let as_list =
            |pattern: &String| Vec::from_iter((!pattern.is_empty()).then(|| pattern.clone()));
        let mut topics = self.topics.clone().unwrap_or(topics);
        topics.sort();
        let patterns = self.pattern.as_ref().map_or(patterns, as_list);
        Subscription { topics, patterns, user: self.profile.subscription.user.clone() }
    }
}

fn stale(group: &str) -> Error {
    ErrorKind::PartitionLost
        .because(format!("the member's epoch in group {group:?} is out of date"))
}
