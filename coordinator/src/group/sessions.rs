//! The part of a group's state that is not stored: its timers, and what was last said to whom.
//!
//! After a restart every member gets a whole session timeout, which outlasts any that it was
//! promised before the restart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidelog_storage::log::LogId;

use super::member::Member;

/// A group may spend this many members and partitions a second on assignments that are computed at
/// once, and may save up one second's worth. That is about 2% of a core.
const ASSIGNMENT_BUDGET_PER_SECOND: u32 = 20_000;
const SECOND: Duration = Duration::from_secs(1);

/// The sessions and timers of one group.
#[derive(Default)]
pub struct Sessions {
    members: BTreeMap<String, Session>,
    /// The version of the topic list that the stored targets are known to suit.
    pub(super) topics_version: Option<u64>,
    /// When the budget will have paid for the assignments that have been computed so far.
    assignments_paid_at: Duration,
    pub(super) classic: ClassicTimers,
}

#[derive(Default)]
pub(super) struct ClassicTimers {
    /// The group's generation and phase.
    pub phase: Stopwatch<(i32, i32)>,
    /// Until when a group that was empty waits for more members.
    pub initial_delay_until: Option<Duration>,
}

pub(super) struct Session {
    pub last_heard: Duration,
    /// The version of the member's oldest open revocation.
    revocation: Stopwatch<Option<u64>>,
    /// What a member of the consumer protocol may believe that it owns. `None` means anything.
    pub may_own: Option<BTreeSet<LogId>>,
}

/// Measures how long a value has stayed the same.
#[derive(Default)]
pub(super) struct Stopwatch<T>(Option<(T, Duration)>);

impl<T: PartialEq> Stopwatch<T> {
    pub fn unchanged_for(&mut self, value: T, now: Duration) -> Duration {
        self.0.take_if(|(last, _)| *last != value);
        let (_, since) = self.0.get_or_insert((value, now));
        now - *since
    }
}

impl Sessions {
    /// The member's session, which begins `now` if it has none.
    pub(super) fn member(&mut self, id: &str, now: Duration) -> &mut Session {
        if !self.members.contains_key(id) {
            let session =
                Session { last_heard: now, revocation: Stopwatch::default(), may_own: None };
            self.members.insert(id.to_owned(), session);
        }
        self.members.get_mut(id).expect("the member has a session")
    }

    /// Drops the sessions of members that have gone, if there are more sessions than members.
    pub(super) fn prune<M>(&mut self, members: &BTreeMap<String, M>) {
        if self.members.len() > members.len() {
            self.members.retain(|id, _| members.contains_key(id));
        }
    }

    pub(super) fn has_assignment_budget(&self, now: Duration) -> bool {
        self.assignments_paid_at <= now + SECOND
    }

    /// Charges for an assignment that covered `size` members and partitions.
    pub(super) fn charge_assignment(&mut self, size: usize, now: Duration) {
        let cost = SECOND / ASSIGNMENT_BUDGET_PER_SECOND * size.try_into().unwrap_or(u32::MAX);
        self.assignments_paid_at = self.assignments_paid_at.max(now) + cost;
    }
}

impl Session {
    pub fn has_expired(&self, timeout: Duration, now: Duration) -> bool {
        now - self.last_heard > timeout
    }

    /// Whether the member has held a revoked partition for longer than its release timeout.
    pub fn is_stuck(&mut self, member: &Member, now: Duration) -> bool {
        let oldest = member.finishing().map(|(_, revoked_in)| revoked_in).min();
        let waited = self.revocation.unchanged_for(oldest, now);
        oldest.is_some() && waited > member.metadata.release_timeout()
    }
}
