//! Moving a partition's copies, and handing over its lead.
//!
//! A move first adds the new copies. Once they are in sync, the leader hands over if it has to, and only
//! then are the old copies dropped. So a partition never has fewer copies in sync because of a move.

use serde::{Deserialize, Serialize};

use crate::node::NodeId;
use crate::partition::{Nodes, PartitionState};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Where the copies were when the move began.
    pub from: Vec<NodeId>,
    /// Where they will be, with the preferred leader first.
    pub to: Vec<NodeId>,
}

impl PartitionState {
    /// The nodes that will have its copies, once any move has ended.
    pub fn destination(&self) -> &[NodeId] {
        self.moving.as_ref().map_or(&self.replicas, |it| &it.to)
    }

    pub fn preferred_leader(&self) -> NodeId {
        self.destination()[0]
    }

    /// Whether its preferred leader is in sync, and neither leads nor is about to.
    pub fn is_displaced(&self) -> bool {
        let preferred = self.preferred_leader();
        self.in_sync.contains(&preferred)
            && ![self.leader, self.successor].contains(&Some(preferred))
    }

    /// Begins a move, or gives the present one another destination.
    pub(crate) fn move_to(&mut self, to: Vec<NodeId>) {
        let mut from = self.moving.take().map_or_else(|| self.replicas.clone(), |it| it.from);
        // A copy that has never been in sync has nothing that the others lack.
        for unwanted in Vec::from_iter(self.new.iter().copied().filter(|it| !to.contains(it))) {
            self.drop_replica(unwanted);
            from.retain(|it| *it != unwanted);
        }
        for added in Vec::from_iter(to.iter().copied().filter(|it| !self.replicas.contains(it))) {
            self.replicas.push(added);
            self.new.insert(added);
        }
        self.moving = Some(Box::new(Move { from, to }));
    }

    fn drop_replica(&mut self, node: NodeId) {
        self.forget(node);
        self.replicas.retain(|it| *it != node);
    }

    /// Gives the place of the replica on `old` to an empty one on `new`.
    pub(crate) fn replace_replica(&mut self, old: NodeId, new: NodeId) {
        let was_new = self.new.contains(&old);
        self.forget(old);
        self.new.extend(was_new.then_some(new));
        let moving = self.moving.iter_mut().flat_map(|it| it.from.iter_mut().chain(&mut it.to));
        self.replicas.iter_mut().chain(moving).filter(|it| **it == old).for_each(|it| *it = new);
    }

    /// Whether the move's old copies are no longer needed. Either all the others are in sync, or the old
    /// ones are behind anyway. Without a leader, any copy may be the only one that is complete.
    fn has_arrived(&self) -> bool {
        let Some(Move { to, .. }) = self.moving.as_deref() else { return false };
        let mut old = self.replicas.iter().filter(|it| !to.contains(it));
        let are_in_sync = to.iter().all(|it| self.in_sync.contains(it));
        let are_old_behind = self.new.is_empty() && old.all(|it| self.can_do_without(*it));
        self.leader.is_some() && (are_in_sync || are_old_behind)
    }

    /// Ends the move, if its copies have arrived and one of them leads.
    pub(crate) fn finish_move(&mut self) {
        if self.has_arrived() && self.leader.is_some_and(|it| self.destination().contains(&it)) {
            let to = self.moving.take().expect("it has arrived").to;
            for old in Vec::from_iter(self.replicas.iter().copied().filter(|it| !to.contains(it))) {
                self.drop_replica(old);
            }
            self.replicas = to;
        }
    }

    /// Names a successor for a leader whose copy is moving away, or whose node should not lead.
    pub(crate) fn choose_successor(&mut self, nodes: &Nodes) {
        let Some(leader) = self.leader else { return };
        let is_ready = |node: &NodeId| self.in_sync.contains(node) && nodes[node].is_fit();
        self.successor = if self.has_arrived() && !self.destination().contains(&leader) {
            self.best_of(self.destination().iter().copied(), nodes)
        } else if !nodes[&leader].is_fit() {
            self.best_of(self.replicas.iter().copied().filter(is_ready), nodes)
        } else {
            self.successor.filter(is_ready)
        };
    }
}
