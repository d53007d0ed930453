//! Applying a [`Command`] to the metadata. Every node gets the same result from the same commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::command::{Command, Founding, InSyncChange, Outcome, ReplicaChange};
use crate::metadata::{DeletedTopic, Metadata, TopicLayout, TopicSpec};
use crate::node::{Addresses, Node, NodeId, NodeState, Run};
use crate::partition::PartitionState;
use crate::placement::Placement;
use crate::records::{Change, RecordSet};

impl Metadata {
    pub fn apply(&mut self, command: Command) -> Outcome {
        self.version += 1;
        let is_accepted = match command {
            Command::Form(founding) => self.form(*founding),
            _ if self.id.is_nil() => false,
            Command::AddNode { folder, peer, rack } => self.add_node(Node::new(folder, peer, rack)),
            Command::Register { node, run, rack, addresses, was_clean } => {
                self.register(node, run, rack, addresses, was_clean)
            }
            Command::SetNodeState { node, incarnation, state } => {
                self.is_current(node, incarnation) && self.set_node_state(node, state)
            }
            Command::Write { id, set, base, changes, topic } => {
                self.records(set).has_made(id) || self.write(id, set, base, changes, topic)
            }
            Command::ChangeReplicas { node, incarnation, changes } => {
                let is_current = self.is_current(node, incarnation);
                for (log, change) in changes.into_iter().filter(|_| is_current) {
                    self.change_replica(node, log, change);
                }
                is_current
            }
            Command::Cleared { node, topics } => {
                self.clear(node, &topics);
                true
            }
            Command::Trim(trims) => {
                for (log, trim) in trims {
                    self.edit(log, |state, _| {
                        let is_later =
                            |old: crate::Trim| (trim.epoch, trim.start) > (old.epoch, old.start);
                        state.trim = state.trim.filter(|old| !is_later(*old)).or(Some(trim));
                    });
                }
                true
            }
            Command::Barrier => true,
            Command::PreferLeaders(logs) => {
                logs.into_iter().for_each(|log| self.edit(log, |state, _| prefer_leader(state)));
                true
            }
        };
        Outcome { version: self.version, is_accepted }
    }

    fn form(&mut self, founding: Founding) -> bool {
        let Founding { id, folder, peer, rack, catalog, accounts, topics, epoch } = founding;
        if !self.id.is_nil() {
            return self.id == id;
        }
        (self.id, self.catalog, self.accounts) = (id, Arc::new(catalog), Arc::new(accounts));
        self.add_node(Node::new(folder, peer, rack));
        for spec in topics.into_iter().chain([TopicSpec::internal()]) {
            self.set_topic(spec, epoch);
        }
        true
    }

    fn add_node(&mut self, node: Node) -> bool {
        if let Some((_, known)) = self.node_with_folder(node.folder) {
            return known.peer == node.peer;
        }
        let replaced = self.nodes.iter().find(|(_, it)| it.peer == node.peer).map(|(id, _)| *id);
        self.last_node += 1;
        let (id, nodes) = (NodeId(self.last_node), Arc::make_mut(&mut self.nodes));
        nodes.insert(id, node);
        if let Some(old) = replaced {
            nodes.remove(&old);
            self.edit_replicas_of(old, |state, _| {
                let was_new = state.new.contains(&old);
                state.forget(old);
                state.new.extend(was_new.then_some(id));
                state.replicas.iter_mut().filter(|it| **it == old).for_each(|it| *it = id);
            });
            self.clear(old, &self.topics_to_clear(old));
        }
        self.resize_all();
        true
    }

    fn register(
        &mut self,
        id: NodeId,
        run: Run,
        rack: Option<String>,
        addresses: Addresses,
        was_clean: bool,
    ) -> bool {
        let Some(node) = Arc::make_mut(&mut self.nodes).get_mut(&id) else { return false };
        if run.number <= node.run.number {
            return run == node.run;
        }
        (node.run, node.rack, node.addresses) = (run, rack, addresses);
        (node.incarnation, node.state) = (self.version, NodeState::Down);
        self.edit_replicas_of(id, |state, _| {
            let was_unsynced = state.unsynced.remove(&id);
            state.withdraw(id, !was_clean && was_unsynced);
            state.offline.remove(&id);
        });
        true
    }

    fn set_node_state(&mut self, id: NodeId, new: NodeState) -> bool {
        let node = Arc::make_mut(&mut self.nodes).get_mut(&id).expect("its incarnation is current");
        if node.state == NodeState::Stopped {
            return new == NodeState::Stopped;
        }
        node.state = new;
        self.edit_replicas_of(id, |state, _| {
            if new != NodeState::Up {
                state.withdraw(id, false);
            }
        });
        // A partition that has got a leader can give up the copies that it has too many.
        self.resize_all();
        true
    }

    fn write(
        &mut self,
        id: Uuid,
        set: RecordSet,
        base: u64,
        changes: Vec<Change>,
        topic: Option<TopicSpec>,
    ) -> bool {
        let records = match set {
            RecordSet::Catalog => &mut self.catalog,
            RecordSet::Accounts => &mut self.accounts,
        };
        if records.version() != base {
            return false;
        }
        if !changes.is_empty() {
            let records = Arc::make_mut(records);
            records.remember(id);
            changes.into_iter().for_each(|change| records.apply(change));
            topic.into_iter().for_each(|spec| self.set_topic(spec, 0));
        }
        true
    }

    /// Brings a topic's layout in line with `spec`. New partitions begin after the leader epoch `epoch`.
    fn set_topic(&mut self, spec: TopicSpec, epoch: u64) {
        let id = spec.id;
        if spec.is_deleted {
            self.topics.remove(&id);
            let nodes = self.nodes.keys().copied().collect();
            self.deleted.insert(id, DeletedTopic { key: spec.key, nodes });
            return;
        }
        let mut placement = Placement::of(self);
        let old = self.topics.get(&id);
        let mut partitions = old.map(|old| old.partitions.clone()).unwrap_or_default();
        for partition in spec.partition_numbers() {
            partitions.entry(partition).or_insert_with(|| {
                let mut state = PartitionState::new(placement.choose(&spec), epoch);
                let up = state.replicas.iter().copied().filter(|node| self.is_up(*node));
                state.set_in_sync(up.collect());
                state
            });
        }
        let logs =
            Vec::from_iter(partitions.keys().map(|&partition| LogId { topic: id, partition }));
        self.topics.insert(id, Arc::new(TopicLayout { spec, partitions }));
        for log in logs {
            self.edit(log, |state, spec| placement.resize(spec, state));
        }
    }

    fn resize_all(&mut self) {
        let mut placement = Placement::of(self);
        for log in Vec::from_iter(self.logs().map(|(log, _)| log)) {
            self.edit(log, |state, spec| placement.resize(spec, state));
        }
    }

    /// The catalog forgets a deleted topic last, so that every node learns that its files have to go.
    fn clear(&mut self, node: NodeId, topics: &[Uuid]) {
        for id in topics {
            let Some(deleted) = self.deleted.get_mut(id) else { continue };
            deleted.nodes.remove(&node);
            if deleted.nodes.is_empty() {
                Arc::make_mut(&mut self.catalog).apply((deleted.key.clone(), None));
                self.deleted.remove(id);
            }
        }
    }

    fn change_replica(&mut self, node: NodeId, log: LogId, change: ReplicaChange) {
        let nodes = self.nodes.clone();
        self.edit(log, |state, _| match change {
            _ if !state.replicas.contains(&node) => {}
            ReplicaChange::InSync(change) => change_in_sync(state, node, change, &nodes),
            ReplicaChange::Offline { may_have_lost } => {
                state.withdraw(node, may_have_lost);
                state.offline.insert(node);
            }
            ReplicaChange::Online => _ = state.offline.remove(&node),
            ReplicaChange::End { epoch, end } => {
                if epoch == state.epoch && state.wants_end_of(node) {
                    state.ends.insert(node, end);
                }
            }
        });
    }

    fn edit_replicas_of(&mut self, node: NodeId, change: impl Fn(&mut PartitionState, &TopicSpec)) {
        let hosted = self.logs().filter(|(_, state)| state.replicas.contains(&node));
        for log in Vec::from_iter(hosted.map(|(log, _)| log)) {
            self.edit(log, &change);
        }
    }

    /// Changes one partition if it exists, and elects a leader if it then has none.
    fn edit(&mut self, log: LogId, change: impl FnOnce(&mut PartitionState, &TopicSpec)) {
        let Metadata { topics, nodes, .. } = self;
        let Some(topic) = topics.get_mut(&log.topic) else { return };
        let Some(old) = topic.partitions.get(&log.partition) else { return };
        let (mut state, spec) = (old.clone(), &topic.spec);
        change(&mut state, spec);
        // A change of settings does not make safe what was written before it.
        state.has_allowed_loss |= spec.may_lose_records();
        if !spec.is_sync {
            state.unsynced.extend(&state.replicas);
        }
        state.elect(|id| nodes.get(&id).is_some_and(Node::is_up), spec.allows_unclean_election);
        state.set_minimum(spec.min_in_sync);
        assert!(
            state.leader.is_none_or(|leader| state.in_sync.contains(&leader)),
            "a leader is always in sync"
        );
        if state != *old {
            state.version = old.version + 1;
            Arc::make_mut(topic).partitions.insert(log.partition, state);
        }
    }
}

/// Takes the set that the leader asks for, unless one of its members cannot be in sync.
fn change_in_sync(
    state: &mut PartitionState,
    from: NodeId,
    InSyncChange { version, members }: InSyncChange,
    nodes: &BTreeMap<NodeId, Node>,
) {
    if state.leader != Some(from) || state.version != version {
        return;
    }
    // A refusal raises the version too. Then no copy of the request can succeed later, when the leader
    // no longer waits for the replica that it was to add.
    state.version += 1;
    let may_be_in_sync = |(id, incarnation): (&NodeId, &u64)| {
        let is_same = |node: &Node| node.is_up() && node.incarnation == *incarnation;
        nodes.get(id).is_some_and(is_same)
            && state.replicas.contains(id)
            && !state.offline.contains(id)
    };
    if members.iter().all(may_be_in_sync) {
        state.set_in_sync(members.into_keys().collect());
    }
}

fn prefer_leader(state: &mut PartitionState) {
    let preferred = state.replicas[0];
    if state.leader != Some(preferred) && state.in_sync.contains(&preferred) {
        state.set_leader(Some(preferred));
    }
}
