//! Kafka's consumer protocol (KIP-848), translated into the calls of `membership`.
//!
//! One kind of request, the heartbeat, also serves to join, to change the subscription and to leave.
//! A member's *epoch* is its version, counted from when it joined so that it fits in 31 bits.

use std::collections::BTreeSet;

use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;

use super::member::{Member, MemberMetadata};
use super::membership::Heartbeat;
use super::state::Group;
use super::step::Step;
use super::subscription::Subscription;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this epoch when it means to return.
const LEAVE_STATIC_EPOCH: i32 = -2;

/// A ConsumerGroupHeartbeat request. A field that is `None` has not changed since the last one.
pub struct ConsumerHeartbeat {
    pub id: String,
    pub epoch: i32,
    /// Stored when the member joins. Of its subscription, only the user is used.
    pub metadata: MemberMetadata,
    pub topics: Option<Vec<String>>,
    pub pattern: Option<String>,
    pub owned: Option<BTreeSet<LogId>>,
}

impl ConsumerHeartbeat {
    pub fn is_leaving(&self) -> bool {
        matches!(self.epoch, LEAVE_EPOCH | LEAVE_STATIC_EPOCH)
    }

    /// The subscription that results from this request.
    fn update(&self, old: Subscription) -> Subscription {
        let mut topics = self.topics.clone().unwrap_or(old.topics);
        topics.sort();
        let patterns = match &self.pattern {
            None => old.patterns,
            Some(pattern) if pattern.is_empty() => Vec::new(),
            Some(pattern) => vec![pattern.clone()],
        };
        Subscription { topics, patterns, ..self.metadata.subscription.clone() }
    }
}

impl Member {
    /// The epoch stops at `i32::MAX`. A member that reaches it is fenced, and joins again.
    pub fn epoch(&self) -> i32 {
        i32::try_from(self.version - self.joined_in + 1).unwrap_or(i32::MAX)
    }
}

impl Group {
    /// Handles a heartbeat. Unless the member leaves, [`Group::consumer_reply`] must follow.
    pub fn consumer_heartbeat(&self, request: &ConsumerHeartbeat, step: &mut Step) -> Result<()> {
        let ConsumerHeartbeat { id, epoch, .. } = request;
        if *epoch == JOIN_EPOCH {
            return self.consumer_join(request, step);
        }
        self.check_not_replaced(id, &request.metadata.static_id)?;
        let member = self.member(id)?;
        if request.is_leaving() {
            self.leave(id, *epoch == LEAVE_STATIC_EPOCH, step);
            return Ok(());
        }
        let version = self.version_at(member, *epoch)?;
        let subscription = request.update(member.metadata.subscription.clone());
        let may_own = &mut step.session(id).may_own;
        if request.owned.is_some() {
            may_own.clone_from(&request.owned);
        }
        let may_own = may_own.clone();
        if subscription != member.metadata.subscription {
            // The partitions that the member has given up move at its next heartbeat.
            return self.join(id, MemberMetadata { subscription, ..member.metadata.clone() }, step);
        }
        let is_finishing = &|log| may_own.as_ref().is_none_or(|may_own| may_own.contains(&log));
        self.heartbeat(id, Heartbeat { version, is_finishing }, step)
    }

    fn consumer_join(&self, request: &ConsumerHeartbeat, step: &mut Step) -> Result<()> {
        let (id, static_id) = (&request.id, &request.metadata.static_id);
        // A classic static member does not say when it closes, so it can be replaced at any time.
        let is_active = |other: &str| {
            other != id && !self.classic.members.contains_key(other) && self.member(other).is_ok()
        };
        if self.static_member(static_id).is_some_and(is_active) {
            return Err(ErrorKind::GroupActive.because(format!(
                "a member of group {:?} still has the static id {static_id:?}",
                self.name
            )));
        }
        let subscription = request.update(Subscription::default());
        let metadata = MemberMetadata { subscription, ..request.metadata.clone() };
        let mut reconciler = self.begin_join(id, &metadata, step)?;
        // A member that joins again has dropped its partitions, and keeps only its target.
        if let Some(known) = self.members.get(id) {
            let (joined_in, target) = (reconciler.version, known.target.clone());
            reconciler.members.insert(id, Member { joined_in, target, ..Member::default() });
        }
        self.admit(&mut reconciler, id, metadata, step)?;
        reconciler.finish(step);
        step.session(id).may_own = Some(BTreeSet::new());
        Ok(())
    }

    /// Returns the member, whose assignment is about to be sent to it. A member reports what it owns
    /// only when that changes, so until its next report it may own anything that it was sent.
    pub fn consumer_reply(&self, id: &str, step: &mut Step) -> Result<&Member> {
        let member = self.member(id)?;
        if let Some(may_own) = &mut step.session(id).may_own {
            may_own.extend(member.assigned().map(|(log, _)| log));
        }
        Ok(member)
    }

    /// Refuses bookmarks to a member that has lost its place, so that it does not begin to read. An
    /// earlier epoch is accepted, because a member's epoch rises before the member is told.
    pub fn check_consumer_fetch(&self, id: &str, epoch: i32) -> Result<()> {
        if !self.is_broker_assigned() || self.classic.members.contains_key(id) {
            return Ok(());
        }
        self.version_at(self.member(id)?, epoch).map(drop)
    }

    /// A member in its latest epoch may commit in any partition, as in Kafka. A member in an earlier
    /// epoch may commit only in partitions that it has held ever since.
    pub(super) fn check_consumer_commit<'a>(
        &self,
        id: &str,
        epoch: i32,
        mut logs: impl Iterator<Item = &'a LogId>,
    ) -> Result<()> {
        let member = self.member(id)?;
        let version = self.version_at(member, epoch)?;
        let is_held = |log| member.leases.get(log).is_some_and(|lease| lease.id <= version);
        if version == member.version || logs.all(is_held) {
            return Ok(());
        }
        Err(ErrorKind::PartitionLost
            .because(format!("group {:?} has since moved a partition", self.name)))
    }

    /// The version that one of the member's epochs stands for.
    fn version_at(&self, member: &Member, epoch: i32) -> Result<u64> {
        if !(1..=member.epoch()).contains(&epoch) || epoch == i32::MAX {
            return Err(ErrorKind::PartitionLost
                .because(format!("the member's epoch in group {:?} is out of date", self.name)));
        }
        Ok(member.joined_in + epoch as u64 - 1)
    }
}
