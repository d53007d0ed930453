//! The Rust client rides through the loss of a node, whichever job that node has.

use super::load::{Load, TOPIC};
use super::nodes::Coordinator;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Job {
    Leader,
    Controller,
    Coordinator(Coordinator),
}

impl Job {
    fn node(self, cluster: &mut Cluster) -> usize {
        match self {
            Job::Leader => cluster.leader(TOPIC),
            Job::Controller => cluster.controller(),
            Job::Coordinator(which) => cluster.coordinator(which),
        }
    }
}

/// Takes away the node of each job in turn, and brings it back once the clients have gone on without it.
fn ride_through(take_away: fn(&mut Node), bring_back: fn(&mut Node)) {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster);
    for job in [
        Job::Leader,
        Job::Controller,
        Job::Coordinator(Coordinator::Groups),
        Job::Coordinator(Coordinator::Transactions),
    ] {
        let victim = job.node(&mut cluster);
        println!("taking away {job:?}, at {}", cluster[victim].peer);
        take_away(&mut cluster[victim]);
        load.assert_flows();
        cluster.wait_until_down(victim);
        assert_ne!(job.node(&mut cluster), victim);

        bring_back(&mut cluster[victim]);
        cluster.wait_until_whole();
        load.assert_flows();
    }
    load.finish(&cluster);
}

#[test]
fn clients_see_nothing_of_a_kill() {
    ride_through(Node::kill, Node::start);
}

#[test]
fn clients_see_nothing_of_a_freeze() {
    ride_through(Node::freeze, Node::thaw);
}

#[test]
fn clients_see_nothing_of_a_clean_stop() {
    ride_through(Node::terminate, Node::start);
}

#[test]
fn a_controller_that_returns_does_not_depose_its_successor() {
    let mut cluster = Cluster::start();
    let elections = |cluster: &Cluster| -> usize {
        cluster.nodes.iter().map(|node| node.log().matches("is now the controller").count()).sum()
    };
    // Only a higher id than the successor's could do that, and three rounds have such a case.
    for _ in 0..3 {
        let old = cluster.controller();
        cluster.lose(old);
        let (successor, held) = (cluster.controller(), elections(&cluster));
        cluster.start_the_rest();
        assert_eq!((cluster.controller(), elections(&cluster)), (successor, held));
    }
}
