//! When each member was last heard from.
//!
//! None of this is stored. After a restart every member gets a whole timeout, which outlasts any
//! that it was promised before.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidelog_protocol::{ErrorKind, Result};

use super::{Groups, Member};
use tidelog_storage::log::LogId;

const MAX_INVITATIONS: usize = 100_000;
const INVITATION_TTL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sessions {
    groups: BTreeMap<String, GroupSessions>,
    /// The ids with which newcomers to classic groups were told to join, by group, and when.
    invitations: BTreeMap<(String, String), Duration>,
}

#[derive(Default)]
pub(super) struct GroupSessions {
    /// The version of the topic list that the stored targets are known to suit.
    pub topics_version: Option<u64>,
    members: BTreeMap<String, Session>,
    /// A classic group's generation and phase, and when they were first seen here.
    phase: Option<((i32, i32), Duration)>,
    /// Until when a classic group that was empty waits for more members.
    pub gathering_until: Option<Duration>,
}

pub(super) struct Session {
    pub heard: Duration,
    /// The member's oldest open revocation, and when it was first seen here.
    revoked: Option<(u64, Duration)>,
    /// What a member that polls may believe that it owns, if that is known.
    pub offered: Option<BTreeSet<LogId>>,
}

impl Sessions {
    pub(super) fn of(&mut self, group: &str) -> &mut GroupSessions {
        self.groups.entry(group.to_owned()).or_default()
    }

    pub fn invite(&mut self, group: &str, id: &str, now: Duration) -> Result<()> {
        if self.invitations.len() >= MAX_INVITATIONS {
            return Err(ErrorKind::Unavailable.because("too many members are joining at once"));
        }
        self.invitations.insert((group.to_owned(), id.to_owned()), now);
        Ok(())
    }

    pub(super) fn accept_invitation(&mut self, group: &str, id: &str) -> bool {
        self.invitations.remove(&(group.to_owned(), id.to_owned())).is_some()
    }

    /// Drops the sessions of members that have gone.
    pub(super) fn prune(&mut self, groups: &Groups, now: Duration) {
        self.invitations.retain(|_, since| now - *since < INVITATION_TTL);
        self.groups.retain(|name, _| groups.active.contains(name));
        for (name, sessions) in &mut self.groups {
            let group = &groups.all[name];
            sessions.members.retain(|id, _| {
                group.members.contains_key(id) || group.classic.members.contains_key(id)
            });
        }
    }
}

impl GroupSessions {
    pub fn time_in_phase(&mut self, phase: (i32, i32), now: Duration) -> Duration {
        self.phase.take_if(|(last, _)| *last != phase);
        now - self.phase.get_or_insert((phase, now)).1
    }

    pub fn member(&mut self, id: &str, now: Duration) -> &mut Session {
        self.members.entry(id.to_owned()).or_insert(Session {
            heard: now,
            revoked: None,
            offered: None,
        })
    }
}

impl Session {
    pub fn is_silent(&self, member: &Member, now: Duration) -> bool {
        now - self.heard > member.profile.session_timeout()
    }

    /// Whether the member has held a revoked partition for too long.
    pub fn is_stuck(&mut self, member: &Member, now: Duration) -> bool {
        let oldest = member.finishing().map(|(_, revoked_in)| revoked_in).min();
        if self.revoked.map(|(version, _)| version) != oldest {
            self.revoked = oldest.map(|version| (version, now));
        }
        self.revoked.is_some_and(|(_, since)| now - since > member.profile.release_timeout())
    }
}
