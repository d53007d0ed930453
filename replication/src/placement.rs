//! Choosing the nodes for a partition's replicas: across racks first, and then by load.

use crate::metadata::{Metadata, TopicSpec};
use crate::node::{Duty, NodeId};
use crate::partition::PartitionState;

/// How many copies a topic gets if it asks for no number, and there are enough nodes.
pub const DEFAULT_REPLICAS: u32 = 3;

impl Metadata {
    /// The nodes that are not leaving.
    pub fn staying(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, node)| node.duty != Duty::Leaving).map(|(id, _)| *id)
    }

    /// As many copies as were `asked` for, or one on each node while there are fewer.
    pub(crate) fn copies_for(&self, asked: Option<u32>) -> usize {
        self.staying().take(asked.unwrap_or(DEFAULT_REPLICAS) as usize).count()
    }

    /// How many of `others` are in the rack of `node`.
    pub(crate) fn rack_mates(&self, node: NodeId, others: &[NodeId]) -> usize {
        let rack = &self.nodes[&node].rack;
        others.iter().filter(|it| rack.is_some() && self.nodes[it].rack == *rack).count()
    }

    /// The best of `candidates` for one more replica beside `chosen`.
    pub(crate) fn best_beside(
        &self,
        chosen: &[NodeId],
        candidates: impl Iterator<Item = NodeId>,
    ) -> Option<NodeId> {
        candidates.filter(|id| !chosen.contains(id)).min_by_key(|id| {
            let (node, load) = (&self.nodes[id], self.topics.load(*id));
            (
                node.is_lost,
                self.rack_mates(*id, chosen),
                !node.is_fit(),
                load.planned,
                load.preferred,
            )
        })
    }

    /// The replicas of a new partition.
    pub(crate) fn place(&self, spec: &TopicSpec) -> Vec<NodeId> {
        // The first replica is to lead, so its node has to be up whatever its load.
        let first = self.staying().min_by_key(|id| {
            let load = self.topics.load(*id);
            (!self.is_up(*id), !self.is_fit(*id), load.preferred, load.planned)
        });
        let mut replicas = vec![first.expect("the last node may not leave")];
        while replicas.len() < self.copies_for(spec.replicas) {
            replicas.extend(self.best_beside(&replicas, self.staying()));
        }
        replicas
    }

    /// Adds a replica to a partition that has too few, or begins to drop those that it has too many.
    pub(crate) fn resize(&self, spec: &TopicSpec, state: &mut PartitionState) {
        let wanted = self.copies_for(state.copies.or(spec.replicas));
        if state.moving.is_none() && state.replicas.len() < wanted {
            let added = self.best_beside(&state.replicas, self.staying());
            let added = added.expect("no more replicas are wanted than there are nodes");
            state.new.insert(added);
            state.replicas.push(added);
        } else if state.destination().len() > wanted && state.leader.is_some() {
            // A move that is under way is cut down too, since it may be waiting for a node that has left.
            let mut kept = state.destination().to_vec();
            kept.sort_by_key(|it| {
                let is_leaving = self.nodes[it].duty == Duty::Leaving;
                (is_leaving, !state.is_complete(*it), Some(*it) != state.leader)
            });
            let to = state.destination().iter().copied().filter(|it| kept[..wanted].contains(it));
            state.move_to(to.collect());
        }
    }
}
