//! Measures the controller on clusters of up to 100 nodes and a million replicas:
//!
//! ```sh
//! cargo run --release -p tidelog-replication --example scale
//! ```
//!
//! It drives the metadata that ships with the commands that nodes would send, and times how long applying
//! them takes. Every node has 10,000 replicas at every size, so a cost that depends only on the job stays
//! the same across a row.

use std::time::{Duration, Instant};

use tidelog_replication::{
    Addresses, Command, Duty, Founding, InSyncChange, Metadata, NodeId, NodeState, RecordSet,
    Registration, Release, ReplicaChange, Run, TopicSpec,
};
use tidelog_storage::log::LogId;
use uuid::Uuid;

const SIZES: [u32; 3] = [10, 30, 100];
const REPLICAS_PER_NODE: u32 = 10_000;
const PARTITIONS_PER_TOPIC: u32 = 50;
/// As many as the broker lets be on their way to one node.
const MAX_INCOMING: usize = 64;
const VICTIM: NodeId = NodeId(2);

#[derive(Default)]
struct Controller {
    metadata: Metadata,
    /// The time and the commands' bytes since the last row.
    busy: Duration,
    logged_bytes: usize,
    rows: Vec<(&'static str, String)>,
}

impl Controller {
    /// As on a node, the previous version stays in use while the command is applied.
    fn apply(&mut self, command: Command) {
        self.logged_bytes += rmp_serde::to_vec_named(&command).expect("it can be encoded").len();
        let began = Instant::now();
        let previous = self.metadata.clone();
        assert!(self.metadata.apply(command).is_accepted);
        drop(previous);
        self.busy += began.elapsed();
    }

    /// Adds a row for what `work` has had the controller do.
    fn measure(&mut self, name: &'static str, work: impl FnOnce(&mut Controller)) {
        (self.busy, self.logged_bytes) = Default::default();
        work(self);
        let (millis, kib) = (self.busy.as_secs_f64() * 1e3, self.logged_bytes as f64 / 1024.0);
        self.rows.push((name, format!("{millis:.1} ms, {kib:.1} KiB")));
    }

    fn add_node(&mut self, number: u32) {
        let (folder, peer) = (Uuid::from_u128(number.into()), number.to_string());
        if number == 1 {
            self.apply(Command::Form(Box::new(Founding {
                id: folder,
                folder,
                peer,
                protocol: 1,
                ..Founding::default()
            })));
        } else {
            self.apply(Command::AddNode { folder, peer, rack: None });
        }
        self.start(self.metadata.node_with_folder(folder).expect("it has been added").0);
    }

    fn start(&mut self, node: NodeId) {
        let run = Run { number: self.metadata.nodes[&node].run.number + 1, nonce: Uuid::nil() };
        let (rack, release) = (Some(format!("rack {}", node.0 % 5)), Release::this());
        let addresses = Addresses::default();
        self.apply(Command::Register(Box::new(Registration {
            node,
            run,
            rack,
            addresses,
            release,
            was_clean: true,
        })));
        self.set_state(node, NodeState::Up);
    }

    fn set_state(&mut self, node: NodeId, state: NodeState) {
        let incarnation = self.metadata.nodes[&node].incarnation;
        self.apply(Command::SetNodeState { node, incarnation, state });
    }

    fn create_topic(&mut self, number: u32) {
        let (id, key) = (Uuid::from_u128(u128::from(number) + 1), format!("topic {number}"));
        let topic = TopicSpec {
            id,
            key: key.clone().into(),
            is_deleted: false,
            partitions: PARTITIONS_PER_TOPIC,
            replicas: None,
            min_in_sync: None,
            is_sync: true,
            allows_unclean_election: false,
        };
        let (set, changes) = (RecordSet::Catalog, vec![(key.into(), Some(vec![0; 200].into()))]);
        let base = self.metadata.records(set).version();
        self.apply(Command::Write { id, set, base, changes, topic: Some(topic) });
    }

    /// Has the leaders of `logs` take every copy into the in-sync set, and then hand over where they should.
    fn settle(&mut self, logs: &[LogId]) {
        for is_handover in [false, true] {
            let mut by_leader = std::collections::BTreeMap::<NodeId, Vec<_>>::new();
            for (log, state) in
                logs.iter().filter_map(|log| Some((*log, self.metadata.partition(*log)?)))
            {
                let members =
                    state.replicas.iter().map(|it| (*it, self.metadata.nodes[it].incarnation));
                let change = if is_handover && state.successor.is_some() {
                    ReplicaChange::HandOver { epoch: state.epoch }
                } else if !is_handover && state.in_sync.len() < state.replicas.len() {
                    ReplicaChange::InSync(InSyncChange {
                        version: state.version,
                        members: members.collect(),
                    })
                } else {
                    continue;
                };
                by_leader.entry(state.leader.expect("it has one")).or_default().push((log, change));
            }
            for (node, changes) in by_leader {
                let incarnation = self.metadata.nodes[&node].incarnation;
                self.apply(Command::ChangeReplicas { node, incarnation, changes });
            }
        }
    }

    fn move_until_settled(&mut self, is_balancing: bool) {
        loop {
            let began = Instant::now();
            let moves = self.metadata.plan_moves(is_balancing, MAX_INCOMING);
            self.busy += began.elapsed();
            if moves.is_empty() {
                return;
            }
            let logs = Vec::from_iter(moves.iter().map(|it| it.log));
            self.apply(Command::Move(moves));
            self.settle(&logs);
        }
    }

    fn measure_snapshot(&mut self) {
        let began = Instant::now();
        let bytes = rmp_serde::to_vec_named(&self.metadata).expect("it can be encoded");
        let encoded = began.elapsed();
        let loaded: Metadata = rmp_serde::from_slice(&bytes).expect("it can be decoded");
        let decoded = began.elapsed() - encoded;
        assert!(loaded == self.metadata);
        self.rows.push((
            "A snapshot's size",
            format!("{:.1} MiB", bytes.len() as f64 / (1 << 20) as f64),
        ));
        self.rows.push((
            "Encoding it; loading it",
            format!("{} ms; {} ms", encoded.as_millis(), decoded.as_millis()),
        ));
    }
}

fn run(nodes: u32) -> Vec<(&'static str, String)> {
    let (mut it, topics) =
        (Controller::default(), nodes * REPLICAS_PER_NODE / 3 / PARTITIONS_PER_TOPIC);
    (1..=nodes).for_each(|number| it.add_node(number));
    it.settle(&tidelog_replication::INTERNAL_LOGS);
    (0..topics).for_each(|number| it.create_topic(number));
    let replicas: usize =
        it.metadata.nodes.keys().map(|id| it.metadata.topics.load(*id).replicas).sum();
    it.rows.push(("Nodes; replicas", format!("{nodes}; {replicas}")));
    it.measure_snapshot();

    it.measure("Creating a topic of 50 partitions", |it| it.create_topic(topics));
    it.measure("A node fails", |it| it.set_state(VICTIM, NodeState::Down));
    let hosted = Vec::from_iter(it.metadata.topics.hosted_by(VICTIM));
    it.measure("It restarts, catches up and leads again", |it| {
        it.start(VICTIM);
        it.settle(&hosted);
        it.apply(Command::PreferLeaders(it.metadata.leaders_to_return(usize::MAX)));
        it.settle(&hosted);
    });
    it.measure("A node is removed", |it| {
        it.apply(Command::SetDuty { node: VICTIM, duty: Duty::Leaving, seen: it.metadata.version });
        it.move_until_settled(false);
        it.apply(Command::RemoveNode(VICTIM));
    });
    it.measure("A node is added and takes its share", |it| {
        it.add_node(nodes + 2);
        it.move_until_settled(true);
    });
    it.rows
}

fn main() {
    let columns = SIZES.map(run);
    for (row, (name, _)) in columns[0].iter().enumerate() {
        let cells = columns.each_ref().map(|column| format!("{:>24}", column[row].1));
        println!("{name:<40}{}", cells.concat());
    }
    println!(
        "Each event has the controller's time, and the size of the commands that it adds to the log."
    );
}
