//! Moves partitions between members, so that no partition ever has two owners.
//!
//! ```text
//! in a member's target ──▶ leased to it ──▶ revoked ──▶ given up
//!        once nobody holds it    once out of its target
//! ```
//!
//! Each partition takes these steps by itself, so one that moves never holds up the others.
//!
//! Only computing the targets looks at every member. A group does that at once while it has the
//! budget, which a small or a quiet group always has. When many members come or go together, the
//! targets are computed once for all of them, at the next tick.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_storage::log::LogId;

use super::{range, uniform};
use crate::group::edits::Edits;
use crate::group::key::Key;
use crate::group::member::{Lease, Member};
use crate::group::state::Group;
use crate::group::step::Step;
use crate::group::subscription::TopicList;

/// Collects one step's changes to the members. [`Reconciler::finish`] turns them into records.
pub struct Reconciler<'a> {
    group: &'a Group,
    pub members: Edits<'a, Member>,
    /// The version of every member that this step changes.
    pub version: u64,
    /// The producer whose pending bookmarks this step settles.
    pub settled_producer: Option<i64>,
}

impl Group {
    /// Whether the group uses the `range` assignor instead of `uniform`.
    pub fn uses_range_assignor(&self) -> bool {
        range::is_preferred(self.members.values())
    }
}

impl<'a> Reconciler<'a> {
    pub fn new(group: &'a Group, step: &Step) -> Reconciler<'a> {
        let (members, version) = (Edits::new(&group.members), step.version());
        Reconciler { group, members, version, settled_producer: None }
    }

    /// Computes new targets now if the group has the budget, and otherwise at the next tick.
    pub fn reassign_soon(&mut self, step: &mut Step) {
        if step.sessions.has_assignment_budget(step.now) {
            let size = self.reassign(step.topics);
            return step.sessions.charge_assignment(size, step.now);
        }
        // The tick looks for this flag. If members have only left, any other member can carry it.
        let Some(id) = self.members.iter().next().map(|(id, _)| id.clone()) else { return };
        self.members.edit(&id);
        self.members.edited_mut().for_each(|member| member.awaits_target = true);
    }

    /// Computes new targets, and returns the number of members and partitions that they cover.
    pub fn reassign(&mut self, topics: &TopicList) -> usize {
        let members = self.members.sorted();
        let mut resolved = BTreeMap::new();
        for (_, member) in &members {
            let subscription = &member.metadata.subscription;
            resolved.entry(subscription).or_insert_with(|| subscription.resolve(topics));
        }
        let subscribers =
            members.iter().map(|&(_, member)| (member, &resolved[&member.metadata.subscription]));
        let targets = match range::is_preferred(members.iter().map(|(_, member)| *member)) {
            true => {
                range::assign(subscribers.map(|(it, topics)| (&*it.metadata.static_id, topics)))
            }
            false => uniform::assign(subscribers),
        };
        let size = members.len() + targets.iter().map(BTreeSet::len).sum::<usize>();

        let exists = |log: &LogId| topics.name_of(log.topic).is_some();
        let changed = members.into_iter().zip(targets).filter(|((_, member), target)| {
            member.awaits_target || member.target != *target || !member.leases.keys().all(exists)
        });
        for (id, target) in Vec::from_iter(changed.map(|((id, _), target)| (id.clone(), target))) {
            let member = self.members.edit(&id);
            (member.target, member.awaits_target) = (target, false);
            member.leases.retain(|log, _| exists(log));
        }
        size
    }

    /// Gives these partitions new leases, so that commits under the old ones are refused. A Kafka
    /// member knows nothing of leases, so it is evicted instead.
    pub fn renew_leases(&mut self, logs: impl Iterator<Item = LogId>, step: &mut Step) {
        let (group, mut has_evicted) = (self.group, false);
        for log in logs {
            for id in group.indexes.leases.get(log) {
                if group.members[id].metadata.is_kafka {
                    self.members.remove(id);
                    has_evicted = true;
                } else {
                    let lease = self.members.edit(id).leases.get_mut(&log);
                    lease.expect("the index lists only holders").id = self.version;
                }
            }
        }
        if has_evicted {
            self.reassign_soon(step);
        }
    }

    /// Revokes and grants what the changes call for, writes the records, and wakes the members that
    /// have changed. Returns true if any has.
    pub fn finish(mut self, step: &mut Step) -> bool {
        self.revoke();
        self.grant();
        let Reconciler { group, members, version, .. } = self;
        if group.is_broker_assigned() && members.is_empty() {
            group.record_emptied(step);
        }
        // A classic member has a second record, which goes with the first.
        for id in members.removed().filter(|id| group.classic.members.contains_key(*id)) {
            step.delete(&group.name, Key::ClassicMember(id));
        }
        let mut has_changed = false;
        for (id, member) in members.into_differences() {
            let key = Key::Member(&id);
            if let Some(member) = member {
                step.put(&group.name, key, &Member { version, ..member }.into_record());
            } else {
                step.delete(&group.name, key);
            }
            step.output.woken.push(id);
            has_changed = true;
        }
        has_changed
    }

    fn revoke(&mut self) {
        for Member { target, leases, is_away, .. } in self.members.edited_mut() {
            for (_, lease) in leases.iter_mut().filter(|(log, _)| !target.contains(log)) {
                lease.revoked_in.get_or_insert(self.version);
            }
            // A member that is away reads nothing, so it has nothing to finish first.
            leases.retain(|_, lease| !*is_away || lease.revoked_in.is_none());
        }
    }

    /// Leases each free partition to the member that has it in its target. A partition can only have
    /// become grantable if this step changed its holder, its target or its pending bookmarks.
    fn grant(&mut self) {
        let Reconciler { group, members, settled_producer, .. } = &*self;
        let mut held: BTreeSet<LogId> =
            members.edited().flat_map(|(_, member)| member.leases.keys().copied()).collect();
        let wanted_by_edited = members
            .edited()
            .flat_map(|(id, member)| member.target.iter().map(move |log| (&**id, *log)));
        let settled = settled_producer.and_then(|producer| group.pending.get(&producer));
        let maybe_freed = (members.originals().flat_map(|member| member.leases.keys()))
            .chain(settled.into_iter().flat_map(BTreeMap::keys));
        let wanted_by_others = maybe_freed
            .flat_map(|log| group.indexes.targets.get(*log).map(move |id| (id, *log)))
            .filter(|(id, _)| !members.is_changed(id));

        let mut grants = Vec::new();
        for (id, log) in wanted_by_edited.chain(wanted_by_others) {
            let mut holders = group.indexes.leases.get(log);
            if held.contains(&log) || holders.any(|id| !members.is_changed(id)) {
                continue;
            }
            // A Kafka member fetches the bookmark separately, and waits for the transaction then.
            let is_kafka = members.get(id).is_some_and(|member| member.metadata.is_kafka);
            if is_kafka || !group.is_unstable(log, *settled_producer) {
                held.insert(log);
                grants.push((id.to_owned(), log));
            }
        }
        for (id, log) in grants {
            self.members.edit(&id).leases.insert(log, Lease { id: self.version, revoked_in: None });
        }
    }
}
