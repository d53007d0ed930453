//! Which copies the controller moves, and where the loads end up.

use super::*;
use crate::{Layouts, Load};

impl Cluster {
    fn with_topics(racks: &[Option<&str>], sizes: &[u32]) -> Cluster {
        let mut cluster = Cluster::with_racks(racks);
        for (number, &partitions) in (100..).zip(sizes) {
            cluster.define(TopicSpec {
                id: Uuid::from_u128(number),
                partitions,
                ..TopicSpec::internal()
            });
        }
        cluster
    }

    fn loads(&self, count: fn(Load) -> usize) -> Vec<usize> {
        self.0.staying().map(|node| count(self.0.topics.load(node))).collect()
    }

    #[track_caller]
    fn assert_even(&self) {
        for loads in [self.loads(|it| it.replicas), self.loads(|it| it.leaders)] {
            assert!(
                loads.iter().max() <= loads.iter().min().map(|it| it + 1).as_ref(),
                "{loads:?}"
            );
        }
        // The counts that each change has kept up are those that a node finds when it loads a snapshot.
        assert_eq!(Layouts::from((*self.0.topics).clone()), self.0.topics);
    }
}

#[test]
fn growing_and_shrinking_end_even_and_copy_no_more_than_they_must() {
    let mut cluster = Cluster::with_topics(&[None; 3], &[40, 9, 1, 50]);
    let added = [(); 2].map(|()| cluster.add_node(None));
    assert_eq!(cluster.finish_moves(), 300 * 2 / 5);
    cluster.assert_even();
    // Each large topic has given about its share.
    for (topic, node) in [100, 103].map(Uuid::from_u128).into_iter().zip(added) {
        let share = cluster.0.topics.hosted_by(node).filter(|log| log.topic == topic).count();
        assert!((15..=40).contains(&share), "{share}");
    }

    for node in [A, added[0]] {
        assert!(cluster.set_duty(node, Duty::Leaving));
        cluster.finish_moves();
        assert!(cluster.0.apply(Command::RemoveNode(node)).is_accepted);
        cluster.assert_even();
    }
    assert_eq!(cluster.loads(|it| it.replicas), [100; 3]);
}

#[test]
fn no_node_is_sent_more_copies_at_once_than_the_limit() {
    let mut cluster = Cluster::with_topics(&[None; 3], &[100]);
    let added = cluster.add_node(None);
    for _ in 0..2 {
        cluster.0.apply(Command::Move(cluster.0.plan_moves(true, 8)));
        assert_eq!(cluster.0.topics.load(added).incoming, 8);
    }
    assert_eq!(cluster.0.topics.under_replicated().len(), 0);
}

#[test]
fn copies_spread_over_a_new_rack_and_never_gather_in_one_for_the_sake_of_load() {
    let mut cluster = Cluster::with_topics(&["a", "a", "b"].map(Some), &[30]);
    let lone = cluster.add_node(Some("c"));
    cluster.add_node(Some("a"));
    cluster.finish_moves();
    for (log, state) in cluster.0.logs() {
        assert!(state.replicas.contains(&lone) && state.replicas.contains(&C), "{log}: {state:?}");
    }
    assert_eq!(cluster.loads(|it| it.replicas), [10, 10, 30, 30, 10]);
}

#[test]
fn balancing_waits_for_a_node_that_is_down_until_it_is_lost() {
    let mut cluster = Cluster::with_topics(&[None; 3], &[12]);
    cluster.set(C, NodeState::Down);
    let added = cluster.add_node(None);
    assert_eq!(cluster.finish_moves(), 0);
    cluster.0.apply(Command::DeclareLost { node: C, incarnation: cluster.incarnation(C) });
    cluster.finish_moves();
    assert_eq!([C, added].map(|it| cluster.0.topics.load(it).replicas), [0, 12]);
}

#[test]
fn new_node_relieves_those_whose_disks_are_full() {
    let mut cluster = Cluster::with_topics(&[None; 3], &[12]);
    [A, B, C].into_iter().for_each(|node| cluster.set_trouble(node, DiskTrouble::Full));
    cluster.add_node(None);
    cluster.finish_moves();
    assert_eq!(cluster.loads(|it| it.replicas), [9; 4]);
}
