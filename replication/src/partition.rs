//! One partition's replicas, and the rules by which they are elected (KIP-966).
//!
//! A record is committed once every in-sync replica has it, so any of those may lead. While the in-sync
//! set is below its minimum, nothing is committed. A replica that leaves it then has every committed
//! record too, and stays *eligible*.
//!
//! An `async` topic commits records before they are synced, so a replica that has crashed may have lost
//! some. It is not eligible, but it is *last known*. If no other is left, the longest log leads.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidelog_protocol::Offset;

use crate::node::NodeId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The nodes that keep a copy. The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    /// Rises whenever the leader changes, also to none.
    pub epoch: u64,
    /// Rises with every change, so that a request which rests on an older state is refused.
    pub version: u64,
    pub in_sync: BTreeSet<NodeId>,
    /// The fewest in-sync replicas with which records are committed.
    pub min_in_sync: usize,
    /// The replicas that are out of service on a node that runs.
    pub offline: BTreeSet<NodeId>,
    /// The latest trim, which each new leader applies again.
    pub trim: Option<Trim>,
    /// Whether the topic's settings have ever let a leader lack records that a follower has as committed.
    pub has_allowed_loss: bool,
    /// The replicas whose topic has been `async` at some time since their nodes last started.
    pub(crate) unsynced: BTreeSet<NodeId>,
    /// The replicas that were added later and have never been in sync. They do not raise the minimum.
    pub(crate) new: BTreeSet<NodeId>,
    pub(crate) eligible: BTreeSet<NodeId>,
    pub(crate) last_known: BTreeSet<NodeId>,
    /// What the replicas have said of their logs, while the longest one is being looked for.
    pub(crate) ends: BTreeMap<NodeId, LogEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trim {
    pub start: Offset,
    /// The leader epoch in which `start` was read.
    pub epoch: u64,
}

/// Where a log ends. Of two logs, the one with the later epoch is the longer, whatever their offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    pub last_entry_epoch: u64,
    pub offset: Offset,
}

impl PartitionState {
    /// A partition whose replicas all have the same log, and none of which leads yet.
    pub(crate) fn new(replicas: Vec<NodeId>, epoch: u64) -> PartitionState {
        let eligible = replicas.iter().copied().collect();
        PartitionState { replicas, epoch, eligible, min_in_sync: usize::MAX, ..Default::default() }
    }

    pub fn has_enough_in_sync(&self) -> bool {
        self.in_sync.len() >= self.min_in_sync
    }

    /// Whether the replica on `node` is known to have every committed record.
    pub fn is_complete(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether a crash could take committed records from the replica on `node`.
    pub fn may_be_unsynced(&self, node: NodeId) -> bool {
        self.unsynced.contains(&node)
    }

    /// Whether the controller is waiting to hear where the log on `node` ends.
    pub fn wants_end_of(&self, node: NodeId) -> bool {
        self.is_looking_for_longest()
            && self.replicas.contains(&node)
            && !self.ends.contains_key(&node)
    }

    fn is_looking_for_longest(&self) -> bool {
        self.in_sync.is_empty() && self.eligible.is_empty() && !self.last_known.is_empty()
    }

    /// Sets the minimum to what was `asked` for, or else to a majority of the replicas.
    pub(crate) fn set_minimum(&mut self, asked: Option<u32>) {
        let counted = (self.replicas.len() - self.new.len()).max(1);
        self.min_in_sync = asked.map_or(counted / 2 + 1, |asked| counted.min(asked as usize));
        // Records are committed again, and only the in-sync replicas will have them.
        if self.has_enough_in_sync() {
            self.eligible.clear();
            self.last_known.clear();
        }
    }

    /// Replaces the in-sync set. [`PartitionState::set_minimum`] has to follow.
    pub(crate) fn set_in_sync(&mut self, in_sync: BTreeSet<NodeId>) {
        self.eligible.extend(&self.in_sync);
        for others in [&mut self.eligible, &mut self.last_known, &mut self.new] {
            others.retain(|node| !in_sync.contains(node));
        }
        self.in_sync = in_sync;
        if self.leader.is_some_and(|leader| !self.in_sync.contains(&leader)) {
            self.set_leader(None);
        }
    }

    /// Takes a replica out of the in-sync set. One that `may_have_lost` records is no longer eligible.
    pub(crate) fn withdraw(&mut self, node: NodeId, may_have_lost: bool) {
        self.set_in_sync(self.in_sync.iter().copied().filter(|it| *it != node).collect());
        self.ends.remove(&node);
        if may_have_lost && self.eligible.remove(&node) {
            self.last_known.insert(node);
        }
    }

    /// Forgets that `node` has ever had any of the log.
    pub(crate) fn forget(&mut self, node: NodeId) {
        self.withdraw(node, true);
        for set in [&mut self.last_known, &mut self.offline, &mut self.new, &mut self.unsynced] {
            set.remove(&node);
        }
    }

    pub(crate) fn set_leader(&mut self, leader: Option<NodeId>) {
        self.leader = leader;
        self.epoch += 1;
        self.ends.clear();
    }

    /// Gives a partition without a leader the best that it can have, which may be none.
    pub(crate) fn elect(&mut self, is_up: impl Fn(NodeId) -> bool, may_lose_records: bool) {
        let can_lead = |node: &NodeId| is_up(*node) && !self.offline.contains(node);
        let live = || self.replicas.iter().copied().filter(can_lead);
        let longest = || {
            let awaited = self.last_known.iter().copied().chain(live());
            let have_answered = awaited.into_iter().all(|node| self.ends.contains_key(&node));
            let longest = self.ends.iter().max_by_key(|(node, end)| (**end, can_lead(node)));
            let longest = longest.map(|(node, _)| *node).filter(can_lead);
            longest.filter(|_| self.is_looking_for_longest() && have_answered)
        };
        if self.leader.is_some() {
            return;
        }
        if let Some(leader) = live().find(|node| self.in_sync.contains(node)) {
            return self.set_leader(Some(leader));
        }
        let complete = live().find(|node| self.eligible.contains(node));
        let Some(leader) = complete.or_else(longest).or(live().next().filter(|_| may_lose_records))
        else {
            return;
        };
        if complete.is_none() {
            // The others' logs may differ from the new leader's, even in what was committed. Until more
            // is committed, they are still the next best if the new leader's copy is lost.
            self.last_known.append(&mut self.eligible);
        }
        self.set_in_sync([leader].into());
        self.set_leader(Some(leader));
    }
}
