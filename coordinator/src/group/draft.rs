//! A working copy of one group's members. Whatever is changed in it becomes records.
//!
//! ```text
//! in a member's target ──▶ leased to it ──▶ revoked ──▶ given up
//!        once nobody holds it    once out of its target
//! ```
//!
//! Each partition takes these steps by itself, so one that moves never holds up the others.

use std::collections::{BTreeMap, BTreeSet};

use super::assignor::{Claimant, assign};
use super::member::Lease;
use super::{Group, Groups, Key, Member, Turn, emptied, ranges};
use tidelog_storage::log::LogId;

type Members = BTreeMap<String, Member>;

static NO_MEMBERS: Members = Members::new();

pub(super) struct Draft<'a, 't> {
    name: &'a str,
    group: Option<&'a Group>,
    stored: &'a Members,
    pub members: Members,
    /// The version of every member that this draft changes.
    pub version: u64,
    /// The partitions whose bookmarks a transaction may yet move.
    pub unstable: BTreeSet<LogId>,
    turn: &'a mut Turn<'t>,
}

impl<'a, 't> Draft<'a, 't> {
    pub fn of(groups: &'a Groups, name: &'a str, turn: &'a mut Turn<'t>) -> Draft<'a, 't> {
        let group = groups.get(name);
        let stored = group.map_or(&NO_MEMBERS, |group| &group.members);
        let unstable = group.map(|group| group.unstable(None)).unwrap_or_default();
        Draft {
            name,
            group,
            stored,
            unstable,
            members: stored.clone(),
            version: turn.changes.version(),
            turn,
        }
    }

    /// Shares the partitions out again, and then takes the steps that this allows.
    pub fn rebalance(&mut self) {
        let topics = self.turn.topics;
        let mut resolved = BTreeMap::new();
        for Member { profile, .. } in self.members.values() {
            let subscription = &profile.subscription;
            resolved.entry(subscription).or_insert_with(|| subscription.resolve(topics));
        }
        let claimants = self.members.values().map(|member| Claimant {
            topics: &resolved[&member.profile.subscription],
            target: &member.target,
            leases: &member.leases,
        });
        let targets = match ranges::are_wanted(self.members.values()) {
            true => ranges::assign(
                self.members
                    .values()
                    .map(|it| (&*it.profile.static_id, &resolved[&it.profile.subscription])),
            ),
            false => assign(&claimants.collect::<Vec<_>>()),
        };
        for (member, target) in self.members.values_mut().zip(targets) {
            member.target = target;
            member.leases.retain(|log, _| topics.name_of(log.topic).is_some());
        }
        self.reconcile();
    }

    /// Revokes what members should not have, and grants what they should and nobody holds.
    pub fn reconcile(&mut self) {
        let mut held = BTreeSet::new();
        for Member { target, leases, away, .. } in self.members.values_mut() {
            for (_, lease) in leases.iter_mut().filter(|(log, _)| !target.contains(log)) {
                lease.revoked_in.get_or_insert(self.version);
            }
            // One who reads nothing has nothing to finish.
            leases.retain(|_, lease| !*away || lease.revoked_in.is_none());
            held.extend(leases.keys().copied());
        }
        for Member { target, leases, profile, .. } in self.members.values_mut() {
            // One who polls asks for the bookmark separately, and can wait then.
            let is_free = |log: &&LogId| {
                !held.contains(log) && (profile.polls || !self.unstable.contains(log))
            };
            let lease = Lease { id: self.version, revoked_in: None };
            leases.extend(target.iter().filter(is_free).map(|log| (*log, lease)));
        }
    }

    /// Gives the `chosen` partitions new leases, so that commits under the old ones are refused.
    /// A member that knows nothing of leases is evicted instead.
    pub fn renew_leases(&mut self, chosen: impl Fn(&LogId) -> bool) {
        let is_deaf =
            |_: &String, it: &mut Member| it.profile.polls && it.leases.keys().any(&chosen);
        if self.members.extract_if(.., is_deaf).count() > 0 {
            self.rebalance();
        }
        let leases = self.members.values_mut().flat_map(|member| &mut member.leases);
        leases.filter(|(log, _)| chosen(log)).for_each(|(_, lease)| lease.id = self.version);
    }

    /// Adds the differences to the turn's changes, and tells whether there were any.
    pub fn record(self) -> bool {
        let Draft { name, group, stored, members, version, turn, .. } = self;
        if members.is_empty() && !stored.is_empty() {
            emptied::record(name, group, turn);
        }
        let before = turn.woken.len();
        for id in stored.keys().filter(|id| !members.contains_key(*id)) {
            turn.changes.delete(&Key::Member(id).encode(name));
            turn.woken.push((name.to_owned(), id.clone()));
        }
        for (id, member) in members.into_iter().filter(|(id, it)| stored.get(id) != Some(it)) {
            let record = Member { version, ..member }.to_record();
            turn.changes.put(&Key::Member(&id).encode(name), &record);
            turn.woken.push((name.to_owned(), id));
        }
        turn.woken.len() > before
    }
}
