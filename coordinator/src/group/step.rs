//! What one request to a group's coordinator is given, and what it produces.

use std::collections::BTreeSet;
use std::time::Duration;

use prost::Message;
use tidelog_config::LimitSettings;
use tidelog_protocol::Timestamp;

use super::key::Key;
use super::sessions::{Session, Sessions};
use super::subscription::TopicList;
use crate::state::Changes;

/// What one step of one group goes by, and where its results go.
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
    pub output: StepOutput,
}

/// The results of a step. The caller acts on them if the step succeeds, and discards them if not.
#[derive(Default)]
pub struct StepOutput {
    /// The records to store and apply.
    pub changes: Changes,
    /// The ids of the members whose waiting calls should look at the group again.
    pub woken: Vec<String>,
    /// The producers whose pending bookmarks the records change.
    pub producers: BTreeSet<i64>,
    /// Set if the records create the group. Other groups may have been created meanwhile, so the
    /// caller must check the limit on groups again when it stores them.
    pub creates_group: bool,
}

impl Step<'_> {
    /// The version of whatever this step changes. It is above all that the group has used before.
    pub(super) fn version(&self) -> u64 {
        self.output.changes.version()
    }

    pub(super) fn put(&mut self, group: &str, key: Key, value: &impl Message) {
        self.output.producers.extend(key.producer());
        self.output.changes.put(&key.encode(group), value);
    }

    pub(super) fn delete(&mut self, group: &str, key: Key) {
        self.output.producers.extend(key.producer());
        self.output.changes.delete(&key.encode(group));
    }

    pub(super) fn session(&mut self, member_id: &str) -> &mut Session {
        self.sessions.member(member_id, self.now)
    }

    /// Starts the member's session timeout again.
    pub(super) fn renew_session(&mut self, member_id: &str) {
        self.session(member_id).last_heard = self.now;
    }
}
