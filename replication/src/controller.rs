//! Applying a [`Command`] to the metadata. Every node gets the same result from the same commands.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::command::{Command, Founding, InSyncChange, MoveRequest, Outcome, ReplicaChange};
use crate::metadata::{DeletedTopic, Metadata, TopicSpec};
use crate::node::{Node, NodeId};
use crate::partition::{Nodes, PartitionState, Trim};
use crate::records::{Change, RecordSet};

impl Metadata {
    pub fn apply(&mut self, command: Command) -> Outcome {
        self.version += 1;
        Outcome { is_accepted: self.carry_out(command), version: self.version }
    }

    fn carry_out(&mut self, command: Command) -> bool {
        match command {
            Command::Form(founding) => return self.form(*founding),
            _ if self.id.is_nil() => return false,
            Command::SetNodeState { node, incarnation, .. }
            | Command::SetTrouble { node, incarnation, .. }
            | Command::DeclareLost { node, incarnation }
            | Command::ChangeReplicas { node, incarnation, .. }
                if !self.is_current(node, incarnation) =>
            {
                return false;
            }

            Command::AddNode { folder, peer, rack } => return self.add_node(folder, peer, rack),
            Command::Register(registration) => return self.register(*registration),
            Command::SetNodeState { node, state, .. } => return self.set_node_state(node, state),
            Command::DeclareLost { node, .. } => return self.declare_lost(node),
            Command::SetDuty { node, duty, seen } => return self.set_duty(node, duty, seen),
            Command::RemoveNode(node) => return self.remove_node(node),
            Command::Write { id, set, base, changes, topic } => {
                return self.records(set).has_made(id) || self.write(id, set, base, changes, topic);
            }

            Command::SetTrouble { node, trouble, .. } => {
                self.edit_node(node, |it| it.trouble = trouble)
            }
            Command::ChangeReplicas { node, changes, .. } => {
                changes.into_iter().for_each(|(log, it)| self.change_replica(node, log, it));
            }
            Command::Cleared { node, topics } => self.clear(node, &topics),
            Command::Trim(trims) => trims.into_iter().for_each(|(log, it)| self.trim(log, it)),
            Command::Move(requests) => requests.into_iter().for_each(|it| self.begin_move(it)),
            Command::BeginBalancing => self.balancing_since = Some(self.version),
            Command::EndBalancing(since) => _ = self.balancing_since.take_if(|it| *it == since),
            Command::PreferLeaders(logs) => {
                logs.into_iter().for_each(|log| self.edit(log, prefer_leader))
            }
            Command::ElectUnclean { log, epoch } => {
                let nodes = self.nodes.clone();
                if self.partition(log).is_some_and(|state| state.epoch == epoch) {
                    self.edit(log, |state| state.give_up_on_absent(&nodes));
                }
            }
            Command::Barrier => {}
        }
        true
    }

    fn form(&mut self, founding: Founding) -> bool {
        let Founding { id, folder, peer, rack, catalog, accounts, topics, epoch, protocol } =
            founding;
        if !self.id.is_nil() {
            return self.id == id;
        }
        (self.id, self.protocol) = (id, protocol);
        (self.catalog, self.accounts) = (Arc::new(catalog), Arc::new(accounts));
        self.add_node(folder, peer, rack);
        for spec in topics.into_iter().chain([TopicSpec::internal()]) {
            self.set_topic(spec, epoch);
        }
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
        if spec.is_deleted {
            self.topics.remove_topic(spec.id);
            let nodes = self.nodes.keys().copied().collect();
            self.deleted.insert(spec.id, DeletedTopic { key: spec.key, nodes });
            return;
        }
        let has_same_copies =
            self.topics.get(&spec.id).is_some_and(|it| it.spec.replicas == spec.replicas);
        self.topics.set_spec(spec.clone());
        for partition in spec.partition_numbers() {
            let log = LogId { topic: spec.id, partition };
            if self.partition(log).is_none() {
                let mut state = PartitionState::new(self.place(&spec), epoch);
                let up = state.replicas.iter().copied().filter(|node| self.is_up(*node));
                state.set_in_sync(up.collect());
                self.topics.set_partition(log, state);
            }
            self.edit(log, |state| state.copies = state.copies.filter(|_| has_same_copies));
        }
    }

    /// The catalog forgets a deleted topic last, so that every node learns that its files have to go.
    pub(crate) fn clear(&mut self, node: NodeId, topics: &[Uuid]) {
        for id in topics {
            let Some(deleted) = self.deleted.get_mut(id) else { continue };
            deleted.nodes.remove(&node);
            if deleted.nodes.is_empty() {
                Arc::make_mut(&mut self.catalog).apply((deleted.key.clone(), None));
                self.deleted.remove(id);
            }
        }
    }

    fn trim(&mut self, log: LogId, trim: Trim) {
        let is_later = |old: &Trim| (trim.epoch, trim.start) > (old.epoch, old.start);
        self.edit(log, |state| state.trim = state.trim.filter(|old| !is_later(old)).or(Some(trim)));
    }

    fn begin_move(&mut self, MoveRequest { log, from, to }: MoveRequest) {
        let distinct = BTreeSet::from_iter(to.iter().filter(|id| self.nodes.contains_key(id)));
        // A node that has no copy left may already have given up its vote.
        let is_valid = !to.is_empty()
            && distinct.len() == to.len()
            && !to.iter().any(|id| self.is_vacated(*id));
        if is_valid && self.partition(log).is_some_and(|state| state.destination() == from) {
            let usual = self.copies_for(self.topics[&log.topic].spec.replicas);
            self.edit(log, |state| {
                if to.len() != from.len() {
                    state.copies = (to.len() != usual).then_some(to.len() as u32);
                }
                state.move_to(to);
            });
        }
    }

    fn change_replica(&mut self, node: NodeId, log: LogId, change: ReplicaChange) {
        let nodes = self.nodes.clone();
        self.edit(log, |state| match change {
            _ if !state.replicas.contains(&node) => {}
            ReplicaChange::InSync(change) => change_in_sync(state, node, change, &nodes),
            ReplicaChange::Offline { may_have_lost } => {
                state.withdraw(node, may_have_lost);
                state.offline.insert(node);
            }
            ReplicaChange::Online => _ = state.offline.remove(&node),
            ReplicaChange::Damaged { version } => {
                if version == state.version {
                    state.give_up_on_damaged(node);
                }
            }
            ReplicaChange::HandOver { epoch } => {
                if epoch == state.epoch && state.successor.is_some() {
                    state.set_leader(state.successor);
                }
            }
            ReplicaChange::End { epoch, end } => {
                if epoch == state.epoch && state.wants_end_of(node) {
                    state.ends.insert(node, end);
                }
            }
        });
    }

    pub(crate) fn edit_replicas_of(&mut self, node: NodeId, change: impl Fn(&mut PartitionState)) {
        self.topics.hosted_by(node).for_each(|log| self.edit(log, &change));
    }

    /// Changes one partition if it exists, and then applies the rules until nothing more follows from them.
    pub(crate) fn edit(&mut self, log: LogId, change: impl FnOnce(&mut PartitionState)) {
        let Some(old) = self.partition(log) else { return };
        let (mut state, spec) = (old.clone(), &self.topics[&log.topic].spec);
        change(&mut state);
        loop {
            let before = state.clone();
            self.apply_rules(spec, &mut state);
            if state == before {
                break;
            }
        }
        assert!(
            state.leader.iter().chain(&state.successor).all(|it| state.in_sync.contains(it)),
            "a leader and its successor are always in sync"
        );
        if state != *old {
            state.version = old.version + 1;
            self.topics.set_partition(log, state);
        }
    }

    fn apply_rules(&self, spec: &TopicSpec, state: &mut PartitionState) {
        // A change of settings does not make safe what was written before it.
        state.has_allowed_loss |= spec.may_lose_records();
        if !spec.is_sync {
            state.unsynced.extend(&state.replicas);
        }
        state.elect(&self.nodes, spec.allows_unclean_election);
        state.set_minimum(spec.min_in_sync);
        state.avoid_trouble(&self.nodes);
        self.resize(spec, state);
        state.finish_move();
        state.choose_successor(&self.nodes);
    }
}

/// Takes the set that the leader asks for, unless one of its members cannot be in sync.
fn change_in_sync(
    state: &mut PartitionState,
    from: NodeId,
    InSyncChange { version, members }: InSyncChange,
    nodes: &Nodes,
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
    if state.is_displaced() {
        state.successor = Some(state.preferred_leader());
    }
}
