//! Joining, staying in and leaving a group. Nothing here does I/O, and time is passed in.
//!
//! A partition has one owner because of two rules. The coordinator grants it only when the last
//! lease has been given up, or its holder has been silent for its session timeout. And a member
//! reads only until that timeout has passed since it *sent* the last heartbeat that was answered.
//!
//! Messages may be lost, repeated or late. A heartbeat names the version that it speaks of, so an
//! old one cannot give up a lease that was revoked after it.

use std::time::Duration;

use tidelog_config::LimitSettings;
use tidelog_protocol::{Error, ErrorKind, Result, Timestamp};

use super::draft::Draft;
use super::{Groups, Member, Profile, Sessions, TopicList, check_id};
use crate::state::Changes;
use tidelog_storage::log::LogId;

/// What one step of the coordinator goes by, and where its results go.
pub struct Turn<'a> {
    /// On a clock that only goes forward, and that leaves out the broker's own pauses.
    pub now: Duration,
    pub time_of_day: Timestamp,
    pub topics: &'a TopicList,
    pub limits: &'a LimitSettings,
    /// How long an empty classic group waits for more members after each newcomer.
    pub initial_rebalance_delay: Duration,
    pub sessions: &'a mut Sessions,
    pub changes: &'a mut Changes,
    /// The groups and ids of the members who have news.
    pub woken: Vec<(String, String)>,
}

pub struct Heartbeat<'a> {
    /// The latest version that the member has acted on.
    pub version: u64,
    /// Whether it is still busy with a partition that this version lacks.
    pub is_finishing: &'a dyn Fn(LogId) -> bool,
}

impl Groups {
    pub fn member(&self, name: &str, id: &str) -> Result<&Member> {
        let member = self.get(name).and_then(|group| group.members.get(id));
        member.filter(|member| !member.away).ok_or_else(|| evicted(name, "it was not heard from"))
    }

    /// Adds a member, or changes the profile of one that is there.
    pub fn join(&self, name: &str, id: &str, profile: Profile, turn: &mut Turn) -> Result<()> {
        self.admit(name, id, profile, false, turn)
    }

    /// Adds a member that holds nothing, even if one with its id is there.
    pub(super) fn join_afresh(
        &self,
        name: &str,
        id: &str,
        profile: Profile,
        turn: &mut Turn,
    ) -> Result<()> {
        self.admit(name, id, profile, true, turn)
    }

    fn admit(
        &self,
        name: &str,
        id: &str,
        profile: Profile,
        afresh: bool,
        turn: &mut Turn,
    ) -> Result<()> {
        self.check_room(name, turn.limits.groups)?;
        check_id("a member's id", id)?;
        profile.check()?;
        if self.get(name).is_some_and(|group| !group.classic.members.is_empty()) {
            return Err(ErrorKind::WrongProtocol.because(format!(
                "cannot join group {name:?}: its members use Kafka's classic protocol; it can \
                 change once they have all left"
            )));
        }
        self.forget_classic(name, turn.changes);
        let max_members = turn.limits.group_members;

        let mut draft = Draft::of(self, name, turn);
        let version = draft.version;
        let is_namesake = |other: &String, member: &mut Member| {
            other != id
                && !profile.static_id.is_empty()
                && member.profile.static_id == profile.static_id
        };
        let predecessor = draft.members.extract_if(.., is_namesake).next();
        let known = draft.members.remove(id);
        if known.is_none() && predecessor.is_none() && draft.members.len() >= max_members {
            return Err(ErrorKind::LimitReached.because(format!(
                "cannot join group {name:?}: limits.group_members is {max_members}"
            )));
        }
        let member = match known {
            Some(Member { target, .. }) if afresh => {
                Member { profile, joined_in: version, target, ..Member::default() }
            }
            Some(known) if known.away => return Err(evicted(name, "it has left")),
            Some(known) => Member { profile, ..known },
            None => {
                tracing::debug!(group = name, member = profile.describe(id), "joined");
                // What its predecessor held is free now, and so comes straight to it.
                let target = predecessor.map(|(_, old)| old.target).unwrap_or_default();
                Member { profile, joined_in: version, target, ..Member::default() }
            }
        };
        draft.members.insert(id.to_owned(), member);
        draft.rebalance();
        draft.record();
        turn.sessions.of(name).member(id, turn.now).heard = turn.now;
        Ok(())
    }

    pub fn heartbeat(&self, name: &str, id: &str, beat: Heartbeat, turn: &mut Turn) -> Result<()> {
        let member = self.member(name, id)?;
        if !(member.joined_in..=member.version).contains(&beat.version) {
            return Err(evicted(name, "its assignment is not one that it was given"));
        }
        let is_given_up = |&(log, revoked_in): &(LogId, u64)| {
            revoked_in <= beat.version && !(beat.is_finishing)(log)
        };
        let given_up: Vec<_> = member.finishing().filter(is_given_up).collect();
        let session = turn.sessions.of(name).member(id, turn.now);
        // It may still be reading, so its partitions move when it has left or its session is over.
        if given_up.is_empty() && session.is_stuck(member, turn.now) {
            return Err(evicted(name, "it did not give up a revoked partition in time"));
        }
        session.heard = turn.now;
        if !given_up.is_empty() {
            let mut draft = Draft::of(self, name, turn);
            let leases = &mut draft.members.get_mut(id).expect("it is a member").leases;
            given_up.iter().for_each(|(log, _)| _ = leases.remove(log));
            draft.reconcile();
            draft.record();
        }
        Ok(())
    }

    /// With `keep_place`, a static member's partitions wait for its session timeout.
    pub fn leave(&self, name: &str, id: &str, keep_place: bool, turn: &mut Turn) {
        let Ok(member) = self.member(name, id) else { return };
        tracing::debug!(group = name, member = member.profile.describe(id), "left");
        turn.sessions.of(name).member(id, turn.now).heard = turn.now;
        let mut draft = Draft::of(self, name, turn);
        if keep_place && !member.profile.static_id.is_empty() {
            draft.members.insert(id.to_owned(), Member { away: true, ..member.clone() });
        } else {
            draft.members.remove(id);
        }
        draft.rebalance();
        draft.record();
    }

    /// Evicts the members that are silent, and takes in changes to the topics.
    pub fn tick(&self, turn: &mut Turn) {
        turn.sessions.prune(self, turn.now);
        self.emptied.delete_left_over(turn.changes);
        let (now, topics_version) = (turn.now, Some(turn.topics.version));
        for name in &self.active {
            if self.all[name].members.is_empty() {
                self.tick_classic(name, turn);
                continue;
            }
            let sessions = turn.sessions.of(name);
            let members = self.all[name].members.iter();
            let silent =
                members.filter(|(id, member)| sessions.member(id, now).is_silent(member, now));
            let silent: Vec<_> = silent.collect();
            if silent.is_empty() && sessions.topics_version == topics_version {
                continue;
            }
            let mut draft = Draft::of(self, name, turn);
            for (id, member) in silent {
                tracing::info!(group = name, member = member.profile.describe(id), "timed out");
                draft.members.remove(id);
            }
            draft.rebalance();
            // Changes may yet fail to be stored, so only a tick without any shows that all is well.
            if !draft.record() {
                turn.sessions.of(name).topics_version = topics_version;
            }
        }
    }

    /// Tells a member that has lost its place to another with its static id from one that may
    /// join again.
    pub fn check_not_replaced(&self, name: &str, id: &str, static_id: &str) -> Result<()> {
        let Some(group) = self.get(name).filter(|it| !it.members.contains_key(id)) else {
            return Ok(());
        };
        let mut members = group.members.values().map(|member| &member.profile);
        match members.find(|other| !static_id.is_empty() && other.static_id == static_id) {
            None => Ok(()),
            Some(other) => Err(ErrorKind::MemberReplaced.because(format!(
                "another member has joined group {name:?} with the same static id: {}; give each \
                 copy its own",
                other.describe(static_id)
            ))),
        }
    }
}

fn evicted(group: &str, why: &str) -> Error {
    ErrorKind::MemberEvicted
        .because(format!("the member has lost its place in group {group:?}: {why}"))
}
