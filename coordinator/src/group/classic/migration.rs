//! Mixed groups, which let consumers move from the classic protocol and back one member at a time.
//!
//! When a member of another protocol joins a classic group of consumers, the group is *upgraded*:
//! each classic member also becomes a [`Member`], with leases on the partitions that it has, and the
//! broker assigns from then on. A classic member goes on making its usual calls, each for itself:
//!
//! | Call      | In a mixed group                                                              |
//! |-----------|-------------------------------------------------------------------------------|
//! | Heartbeat | Says that the group is rebalancing when this member's partitions have changed |
//! | JoinGroup | Gives up the revoked partitions that the member does not list as owned        |
//! | SyncGroup | Returns the partitions that are leased to the member                          |
//!
//! A join is answered at once, with no leader. It gives the member a higher generation, which fences
//! its earlier commits. When only classic members are left, the group is *downgraded* and rebalances
//! under a leader again.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::rebalance::ClassicEdits;
use crate::catalog::check_name;
use crate::group::assignment::Reconciler;
use crate::group::classic_state::embedded::{self, Assignment, PROTOCOL_TYPE, TopicPartitions};
use crate::group::classic_state::{ClassicMember, ClassicMetadata, Phase};
use crate::group::key::Key;
use crate::group::member::{Lease, Member, MemberMetadata, RELEASE_TIMEOUTS_MS};
use crate::group::membership::Heartbeat;
use crate::group::state::Group;
use crate::group::step::Step;
use crate::group::subscription::{Subscription, TopicList};

/// The assignors that come with Kafka's clients. Their members do without the data in an assignment, which
/// librdkafka's sticky one sends all the same.
const STANDARD_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// What a classic consumer said when it last joined.
struct ConsumerJoin {
    metadata: MemberMetadata,
    /// An eager consumer gives up everything before it joins. A cooperative one keeps these.
    owned: BTreeSet<LogId>,
}

impl Group {
    /// Adds every classic member to `reconciler`, with leases on all that it may be reading.
    pub(in crate::group) fn upgrade(
        &self,
        reconciler: &mut Reconciler,
        step: &mut Step,
    ) -> Result<()> {
        let cannot_upgrade = || {
            self.wrong_protocol(
                "its members use Kafka's classic protocol, and are not consumers that the broker \
                 can assign to; it can change once they have all left",
            )
        };
        let (mut edits, version) = (ClassicEdits::new(self), reconciler.version);
        let mut holders = BTreeMap::<LogId, usize>::new();
        for (id, classic) in &self.classic.members {
            let join =
                self.read_join(classic, step.topics).filter(|_| self.classic.has_consumers());
            // A custom assignor that sends data of its own cannot be replaced by the broker's.
            let is_standard = STANDARD_ASSIGNORS.contains(&&*self.classic.metadata.protocol);
            let assignment = Assignment::decode(&classic.assignment)
                .filter(|it| is_standard || !it.has_user_data);
            let (join, assignment) = join.zip(assignment).ok_or_else(cannot_upgrade)?;
            // A cooperative member may not have given up yet what its last assignment left out.
            let target = logs_of(&assignment.partitions, step.topics);
            let lease = Lease { id: version, revoked_in: None };
            let leases = BTreeMap::from_iter(target.union(&join.owned).map(|log| (*log, lease)));
            leases.keys().for_each(|log| *holders.entry(*log).or_default() += 1);
            let (metadata, joined_in) = (join.metadata, version);
            let member = Member { metadata, joined_in, target, leases, ..Member::default() };
            reconciler.members.insert(id, member);
            // A rebalance that is under way is abandoned, and its members must join again.
            edits.members.edit(id).is_waiting = self.classic.metadata.phase() != Phase::Stable;
        }
        // Revoke what a member was not assigned, and what the leader assigned to more than one.
        for Member { target, leases, .. } in reconciler.members.edited_mut() {
            target.retain(|log| holders[log] == 1);
            let extra = leases.iter_mut().filter(|(log, _)| !target.contains(log));
            extra.for_each(|(_, lease)| lease.revoked_in = Some(version));
        }
        edits.metadata.set_phase(Phase::Empty);
        edits.metadata.leader.clear();
        edits.finish(step);
        tracing::debug!(group = self.name, "upgraded from the classic protocol");
        Ok(())
    }

    /// Hands the assigning back to the members, if all are classic and in one generation. Some
    /// cooperative assignors ignore what a member of an older generation owns, and would give its
    /// partitions to another member while it still reads them.
    pub(in crate::group) fn downgrade_if_ready(&self, step: &mut Step) {
        let generation = self.classic.metadata.generation;
        let is_ready = |it: &ClassicMember| it.generation == generation && !it.is_waiting;
        if !self.has_only_classic_members() || !self.classic.members.values().all(is_ready) {
            return;
        }
        for id in self.members.keys() {
            step.delete(&self.name, Key::Member(id));
        }
        step.sessions.classic = Default::default();
        let mut edits = ClassicEdits::new(self);
        edits.rebalance(step);
        edits.finish(step);
        tracing::debug!(group = self.name, "downgraded to the classic protocol");
    }

    fn has_only_classic_members(&self) -> bool {
        self.classic.members.len() == self.members.len()
    }

    pub(super) fn join_mixed_group(
        &self,
        id: &str,
        classic: ClassicMember,
        step: &mut Step,
    ) -> Result<()> {
        let Some(ConsumerJoin { metadata, owned }) = self.read_join(&classic, step.topics) else {
            return Err(self.wrong_protocol(
                "this member uses Kafka's classic protocol, and its subscription cannot be read",
            ));
        };
        let mut reconciler = Reconciler::new(self, step);
        self.admit(&mut reconciler, id, metadata, step)?;
        let Member { target, leases, .. } = reconciler.members.edit(id);
        leases.retain(|log, lease| {
            owned.contains(log) || (lease.revoked_in.is_none() && target.contains(log))
        });
        reconciler.finish(step);

        // A member that is behind catches up with the others. Any other starts a new generation.
        let stored = &self.classic.metadata;
        let last = self.classic.members.get(id).map_or(0, |known| known.generation);
        let generation =
            if last == stored.generation { stored.next_generation() } else { stored.generation };
        if generation != stored.generation {
            let protocol_type = PROTOCOL_TYPE.to_owned();
            let metadata = ClassicMetadata { generation, protocol_type, ..stored.clone() };
            step.put(&self.name, Key::ClassicMetadata, &metadata);
        }
        let classic = ClassicMember { generation, assignment: Bytes::new(), ..classic };
        step.put(&self.name, Key::ClassicMember(id), &classic);
        Ok(())
    }

    /// Stores the member's leases as its assignment, unless it has one in this generation already.
    pub(super) fn sync_in_mixed_group(&self, id: &str, step: &mut Step) -> Result<()> {
        let classic = &self.classic.members[id];
        if classic.is_waiting || !classic.assignment.is_empty() {
            return Ok(());
        }
        let assigned = Vec::from_iter(self.member(id)?.assigned().map(|(log, _)| log));
        let by_topic = assigned.chunk_by(|a, b| a.topic == b.topic).filter_map(|logs| {
            let topic = step.topics.name_of(logs[0].topic)?.to_owned();
            let partitions = logs.iter().map(|it| it.partition).collect();
            Some(TopicPartitions { topic, partitions })
        });
        let mut edits = ClassicEdits::new(self);
        edits.members.edit(id).assignment = embedded::encode_assignment(&Vec::from_iter(by_topic));
        edits.finish(step);
        Ok(())
    }

    pub(super) fn heartbeat_in_mixed_group(&self, id: &str, step: &mut Step) -> Result<()> {
        let (member, classic) = (self.member(id)?, &self.classic.members[id]);
        // A classic member gives partitions up only by joining again.
        self.heartbeat(id, Heartbeat { version: member.version, is_finishing: &|_| true }, step)?;
        let told = logs_of(&self.classic.assignment(classic), step.topics);
        let assigned = BTreeSet::from_iter(member.assigned().map(|(log, _)| log));
        let must_give_up = member.finishing().next().is_some() || !told.is_subset(&assigned);
        // Joining makes an eager member stop reading, so it fetches all its new partitions at once.
        let has_more = told != assigned && !member.expects_more();
        let holds_up_downgrade = self.has_only_classic_members()
            && classic.generation != self.classic.metadata.generation;
        if classic.is_waiting || must_give_up || has_more || holds_up_downgrade {
            return Err(self.rebalancing());
        }
        Ok(())
    }

    /// Returns `None` if the member's subscription is malformed or too large.
    fn read_join(&self, classic: &ClassicMember, topics: &TopicList) -> Option<ConsumerJoin> {
        let bytes = &self.classic.protocol_of(classic)?.metadata;
        let mut names = embedded::subscribed_topics(bytes)?;
        // A name that no topic can have matches nothing.
        names.retain(|name| check_name(name).is_ok());
        names.sort();
        let user = classic.user.clone();
        let subscription =
            Subscription { topics: names, patterns: Vec::new(), user, is_unchecked: true };
        subscription.check().ok()?;
        let (shortest, longest) = RELEASE_TIMEOUTS_MS.into_inner();
        let metadata = MemberMetadata {
            subscription,
            session_timeout_ms: classic.session_timeout_ms,
            release_timeout_ms: classic.rebalance_timeout_ms.clamp(shortest, longest),
            is_kafka: true,
            ..classic.to_metadata()
        };
        Some(ConsumerJoin { metadata, owned: logs_of(&embedded::owned_partitions(bytes)?, topics) })
    }
}

/// The logs of those partitions that exist.
fn logs_of(named: &[TopicPartitions], topics: &TopicList) -> BTreeSet<LogId> {
    let logs = named.iter().flat_map(|TopicPartitions { topic, partitions }| {
        partitions.iter().filter_map(move |partition| topics.log(topic, *partition))
    });
    logs.collect()
}
