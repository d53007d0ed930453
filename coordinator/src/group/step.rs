//! What one request to a group's coordinator is given, and what it produces.

use std::time::Duration;

use tidelog_config::LimitSettings;
use tidelog_protocol::Timestamp;

use super::sessions::{Session, Sessions};
use super::subscription::TopicList;
use crate::state::Changes;

/// The inputs and outputs of one step of one group. The caller stores and applies `changes` if the
/// step succeeds, and discards them if it fails.
pub struct Step<'a> {
    /// The time on a clock that only goes forward, and that leaves out the broker's own pauses.
    pub now: Duration,
    pub time_of_day: Timestamp,
    pub topics: &'a TopicList,
    pub limits: &'a LimitSettings,
    /// How long an empty classic group waits for more members after each newcomer.
    pub initial_rebalance_delay: Duration,
    /// How many groups existed when the step began.
    pub group_count: usize,
    pub sessions: &'a mut Sessions,
    pub changes: Changes,
    /// The ids of the members whose waiting calls should look at the group again.
    pub woken: Vec<String>,
    /// Set if `changes` would create the group. Other groups may have been created meanwhile, so the
    /// caller must check the limit on groups again when it stores them.
    pub creates_group: bool,
}

impl Step<'_> {
    pub(super) fn session(&mut self, member_id: &str) -> &mut Session {
        self.sessions.member(member_id, self.now)
    }

    /// Starts the member's session timeout again.
    pub(super) fn renew_session(&mut self, member_id: &str) {
        self.session(member_id).last_heard = self.now;
    }
}
