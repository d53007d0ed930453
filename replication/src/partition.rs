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

use crate::moves::Move;
use crate::node::{Node, NodeId};

pub(crate) type Nodes = BTreeMap<NodeId, Node>;

/// A field that is usually empty is stored only if it is not, which makes a snapshot a third of the size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionState {
    /// The nodes that keep a copy. Unless they are `moving`, the first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    /// The in-sync replica that is to lead next, once the leader has finished the writes that it has taken.
    #[serde(skip_serializing_if = "is_default")]
    pub successor: Option<NodeId>,
    #[serde(skip_serializing_if = "is_default")]
    pub moving: Option<Box<Move>>,
    /// How many copies an operator has given this partition, if that is not the topic's number.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) copies: Option<u32>,
    /// Rises whenever the leader changes, also to none.
    pub epoch: u64,
    /// Rises with every change, so that a request which rests on an older state is refused.
    pub version: u64,
    pub in_sync: BTreeSet<NodeId>,
    /// The fewest in-sync replicas with which records are committed.
    pub min_in_sync: usize,
    /// The replicas that are out of service on a node that runs.
    #[serde(skip_serializing_if = "is_default")]
    pub offline: BTreeSet<NodeId>,
    /// The latest trim, which each new leader applies again.
    #[serde(skip_serializing_if = "is_default")]
    pub trim: Option<Trim>,
    /// Whether the topic's settings have ever let a leader lack records that a follower has as committed.
    #[serde(skip_serializing_if = "is_default")]
    pub has_allowed_loss: bool,
    /// The replicas whose topic has been `async` at some time since their nodes last started.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unsynced: BTreeSet<NodeId>,
    /// The replicas that were added later and have never been in sync. They do not raise the minimum.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) new: BTreeSet<NodeId>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) eligible: BTreeSet<NodeId>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) last_known: BTreeSet<NodeId>,
    /// What the replicas have said of their logs, while the longest one is being looked for.
    #[serde(skip_serializing_if = "is_default")]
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

    /// Whether fewer copies are in sync than it should have. A copy that a move is adding is an extra one.
    pub fn is_under_replicated(&self) -> bool {
        let usual = self.moving.as_ref().map(|it| it.from.len().min(it.to.len()));
        self.in_sync.len() < usual.unwrap_or(self.replicas.len())
    }

    /// Whether no election can fall on the replica on `node` until it has been in sync again.
    pub fn can_do_without(&self, node: NodeId) -> bool {
        !self.is_complete(node) && !self.last_known.contains(&node)
    }

    /// Whether the replica on `node` is known to have every committed record.
    pub fn is_complete(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether the replica on `node` is in service, on a node that is up.
    pub fn is_live(&self, node: NodeId, nodes: &Nodes) -> bool {
        nodes[&node].is_up() && !self.offline.contains(&node)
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
        let counted = (self.replicas.len() - self.new.len()).clamp(1, self.destination().len());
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
        (self.leader, self.successor) = (leader, None);
        self.epoch += 1;
        self.ends.clear();
    }

    /// Gives a partition without a leader the best that it can have, which may be none.
    pub(crate) fn elect(&mut self, nodes: &Nodes, may_lose_records: bool) {
        let can_lead = |node: &NodeId| self.is_live(*node, nodes);
        let live = || self.replicas.iter().copied().filter(can_lead);
        let longest = || {
            let awaited = self.last_known.iter().copied().chain(live());
            let have_answered = awaited.into_iter().all(|node| self.ends.contains_key(&node));
            let rank = |(node, end): &(&NodeId, &LogEnd)| {
                (**end, can_lead(node), self.last_known.contains(node))
            };
            let longest = self.ends.iter().max_by_key(rank);
            let longest = longest.map(|(node, _)| *node).filter(can_lead);
            longest.filter(|_| self.is_looking_for_longest() && have_answered)
        };
        if self.leader.is_some() {
            return;
        }
        if let Some(leader) = self.best_of(live().filter(|it| self.in_sync.contains(it)), nodes) {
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

    /// Stops waiting for the replicas that are away, so that the longest of the others' logs leads.
    pub(crate) fn give_up_on_absent(&mut self, nodes: &Nodes) {
        let live = BTreeSet::from_iter(
            self.replicas.iter().copied().filter(|it| self.is_live(*it, nodes)),
        );
        if self.leader.is_none() && !live.is_empty() {
            (self.last_known, self.has_allowed_loss) = (live, true);
            self.eligible.clear();
        }
    }

    /// Whether the partition still counts on a replica that is out of service, and has something better.
    pub fn could_give_up_on(&self, node: NodeId) -> bool {
        let is_other = |it: &NodeId| *it != node;
        // Only copies that may have lost their last second are left, and they are better than none.
        let has_rival = !self.eligible.iter().any(is_other) && self.last_known.iter().any(is_other);
        self.offline.contains(&node)
            && !self.can_do_without(node)
            && (self.leader.is_some() || has_rival)
    }

    /// Stops counting on a damaged replica. Its node may then empty it.
    pub(crate) fn give_up_on_damaged(&mut self, node: NodeId) {
        if self.could_give_up_on(node) {
            self.eligible.remove(&node);
            self.last_known.remove(&node);
        }
    }

    /// Takes a replica whose disk is in trouble out of the in-sync set, unless commits need it there. Even
    /// then it does not lead if another can. It may be stuck, so it is not asked to hand over.
    pub(crate) fn avoid_trouble(&mut self, nodes: &Nodes) {
        let is_troubled = |node: &NodeId| nodes[node].trouble.is_some();
        // A copy that is moving away goes first, or its move could never end.
        let troubled = self.in_sync.iter().copied().filter(is_troubled);
        let Some(troubled) = troubled.min_by_key(|it| self.destination().contains(it)) else {
            return;
        };
        let healthy = self.in_sync.iter().copied().filter(|node| !is_troubled(node));
        let Some(best) = self.best_of(healthy, nodes) else { return };
        if self.in_sync.len() > self.min_in_sync {
            self.withdraw(troubled, false);
        } else if self.leader.as_ref().is_some_and(is_troubled) {
            self.set_leader(Some(best));
        }
    }

    /// The first of `candidates` that is as good a leader as any.
    pub(crate) fn best_of(
        &self,
        candidates: impl Iterator<Item = NodeId>,
        nodes: &Nodes,
    ) -> Option<NodeId> {
        candidates.min_by_key(|id| {
            (nodes[id].trouble.is_some(), !nodes[id].is_fit(), !self.destination().contains(id))
        })
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
