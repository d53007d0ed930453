//! Takes a classic group from phase to phase.

use std::time::Duration;

use crate::group::classic_state::{ClassicGroup, ClassicMember, ClassicMetadata, Phase};
use crate::group::edits::Edits;
use crate::group::key::Key;
use crate::group::state::Group;
use crate::group::step::Step;

/// How long a group is remembered once it has neither members nor bookmarks.
const EMPTY_GROUP_TTL: Duration = Duration::from_secs(600);

/// Collects one step's changes to a classic group. [`ClassicEdits::finish`] turns them into records.
pub(super) struct ClassicEdits<'a> {
    group: &'a Group,
    pub metadata: ClassicMetadata,
    pub members: Edits<'a, ClassicMember>,
}

impl<'a> ClassicEdits<'a> {
    pub fn new(group: &'a Group) -> ClassicEdits<'a> {
        let ClassicGroup { metadata, members } = &group.classic;
        ClassicEdits { group, metadata: metadata.clone(), members: Edits::new(members) }
    }

    /// Asks every member to join again. If all have, the next generation begins, unless the group
    /// is still in its initial delay.
    pub fn rebalance(&mut self, step: &mut Step) {
        self.metadata.set_phase(Phase::Joining);
        let delay_until = step.sessions.classic.initial_delay_until;
        let is_delayed = !self.members.is_empty() && delay_until.is_some_and(|end| step.now < end);
        let waiting = self.members.count(self.group.indexes.waiting, |member| member.is_waiting);
        if !is_delayed && waiting == self.members.len() {
            self.begin_generation(step);
        }
    }

    fn begin_generation(&mut self, step: &mut Step) {
        step.sessions.classic.initial_delay_until = None;
        let protocol = self.elect_protocol().unwrap_or_default();
        let ClassicEdits { group, metadata, members } = self;
        let generation = metadata.next_generation();
        (metadata.generation, metadata.protocol) = (generation, protocol);
        if !members.get(&metadata.leader).is_some_and(|leader| leader.is_waiting) {
            let waiting = members.iter().filter(|(_, member)| member.is_waiting);
            metadata.leader = waiting.map(|(id, _)| id).min().cloned().unwrap_or_default();
        }
        metadata.set_phase(if members.is_empty() { Phase::Empty } else { Phase::Syncing });
        for id in Vec::from_iter(members.iter().map(|(id, _)| id.clone())) {
            let member = members.edit(&id);
            (member.generation, member.is_waiting) = (generation, false);
        }
        let members = members.len();
        tracing::debug!(group = group.name, generation, members, "began a generation");
    }

    /// Of the protocols that all members support, the one that most of them prefer.
    pub fn elect_protocol(&self) -> Option<String> {
        let members = Vec::from_iter(self.members.sorted().into_iter().map(|(_, member)| member));
        let offered = members.first()?.protocols.iter().map(|protocol| &protocol.name);
        let common = offered.filter(|name| members.iter().all(|it| it.protocol(name).is_some()));
        let mut votes = Vec::from_iter(common.map(|name| (name, 0)));
        for member in &members {
            let mut choices = member.protocols.iter();
            let choice =
                choices.find_map(|it| votes.iter().position(|(name, _)| **name == it.name))?;
            votes[choice].1 += 1;
        }
        votes.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.clone())
    }

    /// Writes the records, and wakes the members whom they concern.
    pub fn finish(self, step: &mut Step) {
        let ClassicEdits { group, metadata, members } = self;
        let stored = &group.classic;
        if members.is_empty() && !stored.members.is_empty() {
            group.record_emptied(step);
        }
        let wakes_all = metadata != stored.metadata;
        if wakes_all {
            step.put(&group.name, Key::ClassicMetadata, &metadata);
            for (id, member) in &stored.members {
                // A member that was waiting for an answer could send no heartbeats meanwhile.
                if member.is_waiting || stored.metadata.phase() == Phase::Syncing {
                    step.renew_session(id);
                }
                step.output.woken.push(id.clone());
            }
        }
        for (id, member) in members.into_differences() {
            let key = Key::ClassicMember(&id);
            match member {
                Some(member) => step.put(&group.name, key, &member),
                None => {
                    step.delete(&group.name, key);
                    step.output.woken.extend((!wakes_all).then_some(id));
                }
            }
        }
    }
}

impl Group {
    /// Evicts the members that are silent or have held up a rebalance for too long, and ends the
    /// initial delay.
    pub(in crate::group) fn tick_classic(&self, step: &mut Step) {
        let (ClassicGroup { metadata, members }, now) = (&self.classic, step.now);
        step.sessions.prune(members);
        let (phase, timers) = (metadata.phase(), &mut step.sessions.classic);
        let time_in_phase = timers.phase.unchanged_for((metadata.generation, metadata.phase), now);
        if members.is_empty() {
            if time_in_phase > EMPTY_GROUP_TTL && !self.has_bookmarks() {
                self.forget_classic(step);
            }
            return;
        }
        let timeout_ms = members.values().map(|it| it.rebalance_timeout_ms).max().unwrap_or(0);
        let is_overdue =
            phase != Phase::Stable && time_in_phase > Duration::from_millis(timeout_ms.into());
        let mut must_rebalance = timers.initial_delay_until.take_if(|end| *end <= now).is_some()
            && phase == Phase::Joining;
        let mut edits = ClassicEdits::new(self);
        for (id, member) in members {
            let is_silent = step.session(id).has_expired(member.session_timeout(), now);
            let is_evicted = match phase {
                Phase::Joining if member.is_waiting => false,
                Phase::Joining => is_silent || (is_overdue && member.static_id.is_empty()),
                Phase::Syncing => *id == metadata.leader && (is_silent || is_overdue),
                _ => is_silent,
            };
            if is_evicted {
                tracing::info!(group = self.name, member = id, "timed out");
                edits.members.remove(id);
                must_rebalance = true;
            }
        }
        // Static members that are late keep their place, and are assigned to without being asked.
        if is_overdue && self.indexes.waiting > 0 {
            edits.begin_generation(step);
        } else if must_rebalance {
            edits.rebalance(step);
        }
        edits.finish(step);
    }

    /// Evicts every member, which makes each join again and fetch the bookmarks afresh.
    pub(in crate::group) fn evict_classic_members(&self, step: &mut Step) {
        if !self.classic.members.is_empty() {
            let mut edits = ClassicEdits::new(self);
            self.classic.members.keys().for_each(|id| _ = edits.members.remove(id));
            edits.rebalance(step);
            edits.finish(step);
        }
    }

    /// Deletes the classic metadata of a group that has no classic members.
    pub(in crate::group) fn forget_classic(&self, step: &mut Step) {
        if self.classic.metadata != ClassicMetadata::default() {
            step.delete(&self.name, Key::ClassicMetadata);
        }
    }
}
