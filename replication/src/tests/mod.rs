//! The decisions of the controller and of a leader, each on a small cluster.

mod balance;
mod elections;
mod membership;

use std::collections::BTreeSet;
use std::time::Duration;

use tidelog_protocol::Offset;
use tidelog_storage::folder::DiskTrouble;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Watermarks;
use uuid::Uuid;

use crate::{
    Addresses, Command, Duty, Founding, InSyncChange, Leadership, LogEnd, MAX_LAG, Metadata,
    MoveRequest, Needs, NodeId, NodeState, Objection, PartitionState, Progress, RecordSet,
    Registration, Release, ReplicaChange, Run, TopicSpec,
};

const LOG: LogId = LogId { topic: Uuid::from_u128(7), partition: 0 };
const A: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);

/// Three nodes and one partition, which `A` leads at first.
struct Cluster(Metadata);

impl Cluster {
    fn new(is_sync: bool) -> Cluster {
        let mut cluster = Cluster::with_racks(&[None; 3]);
        cluster.define_topic(is_sync);
        assert_eq!((cluster.state().leader, cluster.in_sync()), (Some(A), vec![A, B, C]));
        cluster
    }

    /// A node in each of `racks`, and no topic.
    fn with_racks(racks: &[Option<&str>]) -> Cluster {
        let (id, folder, peer) = (Uuid::from_u128(9), Uuid::from_u128(1), "1".to_owned());
        let rack = racks[0].map(str::to_owned);
        let mut cluster = Cluster(Metadata::default());
        cluster.0.apply(Command::Form(Box::new(Founding {
            id,
            folder,
            peer,
            rack,
            protocol: 1,
            ..Founding::default()
        })));
        cluster.restart(A, true);
        racks[1..].iter().for_each(|rack| _ = cluster.add_node(*rack));
        cluster.catch_up();
        cluster
    }

    fn add_node(&mut self, rack: Option<&str>) -> NodeId {
        let node = NodeId(self.0.last_node + 1);
        let (folder, rack) = (Uuid::from_u128(node.0.into()), rack.map(str::to_owned));
        self.0.apply(Command::AddNode { folder, peer: node.to_string(), rack });
        self.restart(node, true);
        node
    }

    fn define_topic(&mut self, is_sync: bool) {
        self.define(TopicSpec { id: LOG.topic, partitions: 1, is_sync, ..TopicSpec::internal() });
    }

    fn define(&mut self, spec: TopicSpec) {
        let (set, changes) =
            (RecordSet::Catalog, vec![("topic".into(), Some("definition".into()))]);
        let (id, base) = (Uuid::from_u128(self.0.version.into()), self.0.records(set).version());
        assert!(
            self.0.apply(Command::Write { id, set, base, changes, topic: Some(spec) }).is_accepted
        );
    }

    /// Does what the leaders would in time: takes each copy that is up into the in-sync set, and hands over.
    fn catch_up(&mut self) {
        for log in Vec::from_iter(self.0.logs().map(|(log, _)| log)) {
            for is_handover in [false, true] {
                let state = self.0.partition(log).unwrap();
                let Some(node) = state.leader else { continue };
                let up = state.replicas.iter().filter(|it| self.0.is_up(**it));
                let members = up.map(|it| (*it, self.incarnation(*it))).collect();
                let change = match is_handover {
                    false => {
                        ReplicaChange::InSync(InSyncChange { version: state.version, members })
                    }
                    true => ReplicaChange::HandOver { epoch: state.epoch },
                };
                let incarnation = self.incarnation(node);
                self.0.apply(Command::ChangeReplicas {
                    node,
                    incarnation,
                    changes: vec![(log, change)],
                });
            }
        }
    }

    /// Does the controller's rounds until nothing is left to move, and returns how many copies were made.
    fn finish_moves(&mut self) -> usize {
        let mut copies = 0;
        loop {
            self.catch_up();
            let moves = self.0.plan_moves(true, 8);
            if moves.is_empty() {
                self.0.apply(Command::PreferLeaders(self.0.leaders_to_return(usize::MAX)));
                self.catch_up();
                return copies;
            }
            copies +=
                moves.iter().flat_map(|it| it.to.iter().filter(|to| !it.from.contains(to))).count();
            self.0.apply(Command::Move(moves));
        }
    }

    fn set_duty(&mut self, node: NodeId, duty: Duty) -> bool {
        self.0.apply(Command::SetDuty { node, duty, seen: self.0.version }).is_accepted
    }

    fn next_run(&self, node: NodeId) -> Registration {
        let known = &self.0.nodes[&node];
        let (run, rack) =
            (Run { number: known.run.number + 1, nonce: Uuid::nil() }, known.rack.clone());
        Registration {
            node,
            run,
            rack,
            addresses: Addresses::default(),
            release: Release::this(),
            was_clean: true,
        }
    }

    fn state(&self) -> &PartitionState {
        self.0.partition(LOG).unwrap()
    }

    fn in_sync(&self) -> Vec<NodeId> {
        self.state().in_sync.iter().copied().collect()
    }

    fn incarnation(&self, node: NodeId) -> u64 {
        self.0.nodes[&node].incarnation
    }

    fn set(&mut self, node: NodeId, state: NodeState) {
        self.0.apply(Command::SetNodeState { node, incarnation: self.incarnation(node), state });
    }

    fn set_trouble(&mut self, node: NodeId, trouble: DiskTrouble) {
        let (incarnation, trouble) = (self.incarnation(node), Some(trouble));
        self.0.apply(Command::SetTrouble { node, incarnation, trouble });
    }

    fn restart(&mut self, node: NodeId, was_clean: bool) {
        self.0
            .apply(Command::Register(Box::new(Registration { was_clean, ..self.next_run(node) })));
        self.set(node, NodeState::Up);
    }

    fn change(&mut self, node: NodeId, change: ReplicaChange) {
        self.0.apply(Command::ChangeReplicas {
            node,
            incarnation: self.incarnation(node),
            changes: vec![(LOG, change)],
        });
    }

    fn report_end(&mut self, node: NodeId, last_entry_epoch: u64, offset: u64) {
        let end = LogEnd { last_entry_epoch, offset: Offset(offset) };
        self.change(node, ReplicaChange::End { epoch: self.state().epoch, end });
    }

    fn leadership(&self) -> Leadership {
        Leadership::new(self.state().leader.unwrap(), self.state(), &self.0)
    }

    fn progress(&self, node: NodeId, needs: Needs) -> Progress {
        Progress {
            incarnation: self.incarnation(node),
            generation: 1,
            version: self.state().version,
            needs,
        }
    }

    /// Has `C` leave the in-sync set and catch up. Returns the leader, and its request to add `C` again.
    fn with_c_rejoining(&mut self) -> (Leadership, InSyncChange) {
        self.restart(C, true);
        let mut leader = self.leadership();
        leader.hear(C, self.progress(C, has(10)), &marks(10, 0, 10));
        let request = leader.requested().unwrap().clone();
        (leader, request)
    }
}

fn has(end: u64) -> Needs {
    Needs::Entries {
        from: Offset(end),
        stored: Offset(end),
        is_empty: false,
        has_open_transaction: false,
    }
}

fn marks(high_watermark: u64, epoch_start: u64, written: u64) -> Watermarks {
    let [high_watermark, epoch_start, written] = [high_watermark, epoch_start, written].map(Offset);
    Watermarks { high_watermark, epoch_start, written, ..Watermarks::default() }
}
