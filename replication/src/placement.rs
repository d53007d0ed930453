//! Choosing the nodes for a partition's replicas: across racks first, and then by load.

use std::collections::BTreeMap;

use crate::metadata::{Metadata, TopicSpec};
use crate::node::{Node, NodeId};
use crate::partition::PartitionState;

/// How many copies a topic gets if it asks for no number, and there are enough nodes.
pub const DEFAULT_REPLICAS: u32 = 3;

/// The nodes, with how much each has been given so far.
pub(crate) struct Placement {
    nodes: BTreeMap<NodeId, Candidate>,
}

struct Candidate {
    rack: Option<String>,
    is_up: bool,
    replicas: usize,
    /// For how many partitions it is the preferred leader.
    preferred: usize,
}

impl Placement {
    pub fn of(metadata: &Metadata) -> Placement {
        let candidate = |(id, node): (&NodeId, &Node)| {
            (
                *id,
                Candidate {
                    rack: node.rack.clone(),
                    is_up: node.is_up(),
                    replicas: 0,
                    preferred: 0,
                },
            )
        };
        let mut placement = Placement { nodes: metadata.nodes.iter().map(candidate).collect() };
        for (_, state) in metadata.logs().filter(|(log, _)| !log.is_internal()) {
            state.replicas.iter().for_each(|node| placement.node(*node).replicas += 1);
            placement.node(state.replicas[0]).preferred += 1;
        }
        placement
    }

    fn node(&mut self, id: NodeId) -> &mut Candidate {
        self.nodes.get_mut(&id).expect("replicas are only on nodes of the cluster")
    }

    /// As many copies as were asked for, or one on each node while there are fewer.
    fn wanted(&self, spec: &TopicSpec) -> usize {
        self.nodes.len().min(spec.replicas.unwrap_or(DEFAULT_REPLICAS) as usize)
    }

    /// The best node for one more replica beside `chosen`.
    fn next(&mut self, chosen: &[NodeId]) -> NodeId {
        let in_rack = |rack: &Option<String>| {
            chosen.iter().filter(|it| rack.is_some() && self.nodes[it].rack == *rack).count()
        };
        let free = self.nodes.iter().filter(|(id, _)| !chosen.contains(id));
        // The first replica is to lead, so its node has to be up whatever its load.
        let best = free.min_by_key(|(_, it)| match chosen {
            [] => (usize::from(!it.is_up), false, it.preferred, it.replicas),
            _ => (in_rack(&it.rack), !it.is_up, it.replicas, it.preferred),
        });
        let id = *best.expect("no more replicas are wanted than there are nodes").0;
        self.node(id).replicas += 1;
        self.node(id).preferred += usize::from(chosen.is_empty());
        id
    }

    /// The replicas of a new partition.
    pub fn choose(&mut self, spec: &TopicSpec) -> Vec<NodeId> {
        let mut replicas = Vec::new();
        while replicas.len() < self.wanted(spec) {
            replicas.push(self.next(&replicas));
        }
        replicas
    }

    /// Adds or removes replicas until the partition has as many as it should.
    pub fn resize(&mut self, spec: &TopicSpec, state: &mut PartitionState) {
        while state.replicas.len() < self.wanted(spec) {
            let added = self.next(&state.replicas);
            state.new.insert(added);
            // A node that has joined takes its share of the leaders too, once it is in sync.
            let first = state.replicas[0];
            if self.nodes[&added].preferred + 1 < self.nodes[&first].preferred {
                self.node(added).preferred += 1;
                self.node(first).preferred -= 1;
                state.replicas.insert(0, added);
            } else {
                state.replicas.push(added);
            }
        }
        // Without a leader, any copy may be the only one that is complete.
        while state.replicas.len() > self.wanted(spec) && state.leader.is_some() {
            let followers = state.replicas.iter().rev().filter(|it| Some(**it) != state.leader);
            let removed = *followers.min_by_key(|it| state.is_complete(**it)).expect("it has two");
            state.replicas.retain(|it| *it != removed);
            state.forget(removed);
        }
    }
}
