//! How nodes join, restart, pause and leave, and when an operator's wish has to be refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::command::Registration;
use crate::metadata::Metadata;
use crate::node::{Duty, Node, NodeId, NodeState};

/// The most nodes that have a vote. The others only learn the metadata.
pub const MAX_VOTERS: usize = 5;
/// Fewer voters than this could not survive a failure, so a lost one then keeps its vote.
const MIN_VOTERS: usize = 3;

/// Why a node may not be drained or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    NoSuchNode,
    /// Without it, only `serving` nodes would be left of the `needed` that make a majority.
    Majority {
        serving: usize,
        needed: usize,
    },
    /// It is down, and no other node is known to have all of this log.
    LastCopy(LogId),
    /// The log has asked for more `copies` than there would be nodes.
    TooFewNodes {
        log: LogId,
        copies: u32,
    },
}

impl Metadata {
    /// Whether `id` is leaving and has no copy left, so that it can give up its vote and be removed.
    pub fn is_vacated(&self, id: NodeId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.duty == Duty::Leaving)
            && self.topics.hosted_by(id).next().is_none()
    }

    /// The nodes that should vote, if `voters` do now. A node gets a vote once it is up, which shows that it
    /// has caught up. One that has been replaced loses its vote at once.
    pub fn next_voters(&self, voters: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        let may_vote = |id: &NodeId| self.nodes.contains_key(id) && !self.is_vacated(*id);
        let (lost, mut next): (BTreeSet<_>, BTreeSet<_>) =
            voters.iter().copied().filter(may_vote).partition(|id| self.nodes[id].is_lost);
        let spare = self.staying().filter(|id| self.is_up(*id) && !voters.contains(id));
        next.extend(spare.take(MAX_VOTERS.saturating_sub(next.len())));
        next.extend(lost.into_iter().take(MIN_VOTERS.saturating_sub(next.len())));
        next
    }

    /// Whether a node that could have a vote has yet to get it.
    pub fn lacks_voter(&self, voters: &BTreeSet<NodeId>) -> bool {
        let able = self.staying().filter(|id| !self.nodes[id].is_lost);
        voters.iter().filter(|id| self.nodes.contains_key(id)).count()
            < able.take(MAX_VOTERS).count()
    }

    pub fn check_duty(&self, id: NodeId, duty: Duty) -> Result<(), Objection> {
        let node = self.nodes.get(&id).ok_or(Objection::NoSuchNode)?;
        if duty == Duty::Full || duty == node.duty {
            return Ok(());
        }
        // A node that is drained keeps its vote, and may be stopped at any moment.
        let others = Vec::from_iter(self.staying().filter(|it| *it != id));
        let members = others.len() + usize::from(duty == Duty::Draining);
        let is_serving = |it: &&NodeId| self.is_up(**it) && self.nodes[it].duty == Duty::Full;
        let serving = others.iter().filter(is_serving).count();
        // Where there are more nodes than votes, any node that is away may have one, unless it is lost.
        let lost = others.iter().filter(|it| self.nodes[it].is_lost).count();
        let needed = members.min(MAX_VOTERS) / 2 + 1 + members.saturating_sub(MAX_VOTERS + lost);
        if serving < needed {
            return Err(Objection::Majority { serving, needed });
        }
        for log in self.topics.hosted_by(id).filter(|_| duty == Duty::Leaving) {
            let state = self.partition(log).expect("it is hosted");
            if !node.is_up() && !state.replicas.iter().any(|it| *it != id && state.is_complete(*it))
            {
                return Err(Objection::LastCopy(log));
            }
            let asked = state.copies.or(self.topics[&log.topic].spec.replicas);
            if let Some(copies) = asked.filter(|asked| *asked as usize > others.len()) {
                return Err(Objection::TooFewNodes { log, copies });
            }
        }
        Ok(())
    }

    /// Changes a node, and then has each of its partitions draw the consequences.
    pub(crate) fn edit_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        change(self.node_mut(id));
        self.edit_replicas_of(id, |_| {});
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        Arc::make_mut(&mut self.nodes).get_mut(&id).expect("the caller has found the node")
    }

    pub(crate) fn add_node(&mut self, folder: Uuid, peer: String, rack: Option<String>) -> bool {
        if let Some((_, known)) = self.node_with_folder(folder) {
            return known.peer == peer;
        }
        if self.removed.contains(&folder) {
            return false;
        }
        let replaced = self.nodes.iter().find(|(_, it)| it.peer == peer).map(|(id, _)| *id);
        let (count, mut node) =
            (self.staying().count(), Node::new(folder, peer, rack, self.protocol));
        self.last_node += 1;
        let (id, nodes) = (NodeId(self.last_node), Arc::make_mut(&mut self.nodes));
        if let Some(old) = replaced.and_then(|old| nodes.remove(&old)) {
            node.needs_share = old.needs_share || old.duty == Duty::Leaving;
        }
        nodes.insert(id, node);
        if let Some(old) = replaced {
            self.edit_replicas_of(old, |state| state.replace_replica(old, id));
            self.clear(old, &self.topics_to_clear(old));
        }
        self.grow_beyond(count);
        true
    }

    /// Gives more copies to the topics that wanted more than `count`, which is how many nodes there were.
    fn grow_beyond(&mut self, count: usize) {
        let short = self.topics.values().filter(|it| self.copies_for(it.spec.replicas) > count);
        for log in Vec::from_iter(short.flat_map(|topic| topic.logs()).map(|(log, _)| log)) {
            self.edit(log, |_| {});
        }
    }

    pub(crate) fn register(&mut self, registration: Registration) -> bool {
        let Registration { node: id, run, rack, addresses, release, was_clean } = registration;
        let Some(node) = self.nodes.get(&id) else { return false };
        if run.number <= node.run.number {
            return run == node.run;
        }
        if !release.protocols.contains(&self.protocol) {
            return false;
        }
        let (incarnation, node) = (self.version, self.node_mut(id));
        (node.run, node.rack, node.addresses, node.release) = (run, rack, addresses, release);
        (node.incarnation, node.state, node.trouble) = (incarnation, NodeState::Down, None);
        self.edit_replicas_of(id, |state| {
            let was_unsynced = state.unsynced.remove(&id);
            state.withdraw(id, !was_clean && was_unsynced);
            state.offline.remove(&id);
        });
        self.raise_protocol();
        true
    }

    fn raise_protocol(&mut self) {
        let common = self.nodes.values().map(|node| *node.release.protocols.end()).min();
        self.protocol = self.protocol.max(common.unwrap_or_default());
    }

    pub(crate) fn set_node_state(&mut self, id: NodeId, new: NodeState) -> bool {
        use NodeState::{Down, Stopped, Stopping, Up};
        let node = self.node_mut(id);
        if matches!((node.state, new), (Stopped, _) | (Stopping, Up) | (Down, Stopping)) {
            return node.state == new;
        }
        node.state = new;
        let is_up = node.is_up();
        if is_up {
            node.is_lost = false;
            if std::mem::take(&mut node.needs_share) {
                self.balancing_since = Some(self.version);
            }
        }
        self.edit_replicas_of(id, |state| {
            if !is_up {
                state.withdraw(id, false);
            }
        });
        true
    }

    pub(crate) fn declare_lost(&mut self, id: NodeId) -> bool {
        let node = self.node_mut(id);
        if !node.is_up() {
            (node.is_lost, node.needs_share) = (true, true);
        }
        node.is_lost
    }

    pub(crate) fn set_duty(&mut self, id: NodeId, duty: Duty, seen: u64) -> bool {
        let (version, count) = (self.version, self.staying().count());
        let Some(&Node { duty: old, duty_set_at, .. }) = self.nodes.get(&id) else { return false };
        if old == duty || seen < duty_set_at || self.check_duty(id, duty).is_err() {
            return old == duty;
        }
        self.edit_node(id, |node| (node.duty, node.duty_set_at) = (duty, version));
        if old == Duty::Leaving {
            self.balancing_since = Some(version);
            self.grow_beyond(count);
        }
        true
    }

    pub(crate) fn remove_node(&mut self, id: NodeId) -> bool {
        if self.is_vacated(id) {
            self.removed.extend(Arc::make_mut(&mut self.nodes).remove(&id).map(|it| it.folder));
            self.clear(id, &self.topics_to_clear(id));
            self.raise_protocol();
            self.balancing_since = Some(self.version);
        }
        !self.nodes.contains_key(&id)
    }
}
