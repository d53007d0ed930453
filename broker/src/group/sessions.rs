//! When each member was last heard from.
//!
//! None of this is stored. After a restart every member gets a whole timeout, which outlasts any
//! that it was promised before.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Groups, Member};

#[derive(Default)]
pub struct Sessions(BTreeMap<String, GroupSessions>);

#[derive(Default)]
pub(super) struct GroupSessions {
    /// The version of the topic list that the stored targets are known to suit.
    pub topics_version: Option<u64>,
    members: BTreeMap<String, Session>,
}

pub(super) struct Session {
    pub heard: Duration,
    /// The member's oldest open revocation, and when it was first seen here.
    revoked: Option<(u64, Duration)>,
}

impl Sessions {
    pub(super) fn of(&mut self, group: &str) -> &mut GroupSessions {
        self.0.entry(group.to_owned()).or_default()
    }

    /// Drops the sessions of members that have gone.
    pub(super) fn prune(&mut self, groups: &Groups) {
        self.0.retain(|name, sessions| {
            let group = groups.get(name);
            sessions.members.retain(|id, _| group.is_some_and(|it| it.members.contains_key(id)));
            !sessions.members.is_empty()
        });
    }
}

impl GroupSessions {
    pub fn member(&mut self, id: &str, now: Duration) -> &mut Session {
        self.members.entry(id.to_owned()).or_insert(Session { heard: now, revoked: None })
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
