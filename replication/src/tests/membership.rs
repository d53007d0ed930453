//! Draining, removing and upgrading nodes, and moving one partition.

use super::*;

impl Cluster {
    fn move_to(&mut self, to: &[NodeId]) {
        let from = self.state().destination().to_vec();
        self.0.apply(Command::Move(vec![MoveRequest { log: LOG, from, to: to.to_vec() }]));
    }

    fn restart_with(&mut self, node: NodeId, protocols: std::ops::RangeInclusive<u32>) -> bool {
        let registration = Registration {
            release: Release { protocols, ..Release::this() },
            ..self.next_run(node)
        };
        self.0.apply(Command::Register(Box::new(registration))).is_accepted
    }
}

#[test]
fn move_keeps_the_old_copy_while_one_that_stays_is_out_of_sync() {
    let mut cluster = Cluster::new(true);
    let added = cluster.add_node(None);
    cluster.set(B, NodeState::Down);
    cluster.move_to(&[A, B, added]);
    cluster.catch_up();
    assert_eq!(cluster.in_sync(), [A, C, added]);
    cluster.set(B, NodeState::Up);
    cluster.catch_up();
    assert_eq!(cluster.state().replicas, [A, B, added]);
}

#[test]
fn cancelled_move_drops_the_new_copy_and_a_late_request_does_not_begin_it_again() {
    let mut cluster = Cluster::new(true);
    let added = cluster.add_node(None);
    cluster.move_to(&[added, B, C]);
    let late =
        Command::Move(vec![MoveRequest { log: LOG, from: vec![added, B, C], to: vec![added] }]);
    cluster.move_to(&[A, B, C]);
    cluster.0.apply(late);
    assert_eq!((&cluster.state().replicas[..], &cluster.state().moving), (&[A, B, C][..], &None));
}

#[test]
fn partition_keeps_the_number_of_copies_that_it_was_moved_to_until_its_topic_gets_another() {
    let mut cluster = Cluster::new(true);
    cluster.move_to(&[A, C]);
    cluster.define_topic(true);
    assert_eq!(cluster.state().replicas, [A, C]);
    cluster.define(TopicSpec { replicas: Some(3), ..cluster.0.topics[&LOG.topic].spec.clone() });
    assert_eq!(cluster.state().replicas, [A, C, B]);
}

#[test]
fn drain_and_removal_are_refused_if_no_majority_would_serve() {
    let mut cluster = Cluster::new(true);
    assert!(cluster.set_duty(A, Duty::Draining));
    let objection = Err(Objection::Majority { serving: 1, needed: 2 });
    for duty in [Duty::Draining, Duty::Leaving] {
        assert_eq!(cluster.0.check_duty(B, duty), objection);
        assert!(!cluster.set_duty(B, duty));
    }
    assert!(cluster.set_duty(A, Duty::Full));
    cluster.set(C, NodeState::Down);
    assert_eq!(cluster.0.check_duty(B, Duty::Leaving), objection);
    assert!(cluster.set_duty(C, Duty::Leaving));
}

#[test]
fn removal_is_refused_if_it_would_lose_the_last_copy_or_copies_that_were_asked_for() {
    let mut cluster = Cluster::new(true);
    cluster.define(TopicSpec { replicas: Some(3), ..cluster.0.topics[&LOG.topic].spec.clone() });
    assert_eq!(
        cluster.0.check_duty(A, Duty::Leaving),
        Err(Objection::TooFewNodes { log: LOG, copies: 3 })
    );
    cluster.move_to(&[A]);
    cluster.set(A, NodeState::Down);
    assert_eq!(cluster.0.check_duty(A, Duty::Leaving), Err(Objection::LastCopy(LOG)));
}

#[test]
fn node_is_removed_only_once_it_has_no_copy_and_its_folder_cannot_return() {
    let mut cluster = Cluster::new(true);
    assert!(cluster.set_duty(A, Duty::Leaving));
    assert!(!cluster.0.apply(Command::RemoveNode(A)).is_accepted);
    let voters = BTreeSet::from([A, B, C]);
    assert_eq!(cluster.0.next_voters(&voters), voters);
    cluster.finish_moves();
    assert_eq!(cluster.0.next_voters(&voters), [B, C].into());
    assert!(cluster.0.apply(Command::RemoveNode(A)).is_accepted);
    let again = Command::AddNode { folder: Uuid::from_u128(1), peer: "1".into(), rack: None };
    assert!(!cluster.0.apply(again).is_accepted);
}

#[test]
fn late_drain_does_not_undo_a_resume() {
    let mut cluster = Cluster::new(true);
    let drain = Command::SetDuty { node: A, duty: Duty::Draining, seen: cluster.0.version };
    assert!(cluster.0.apply(drain.clone()).is_accepted && cluster.set_duty(A, Duty::Full));
    assert!(!cluster.0.apply(drain).is_accepted);
}

#[test]
fn drained_node_hands_over_and_its_only_copies_move() {
    let mut cluster = Cluster::new(true);
    cluster.move_to(&[A]);
    assert!(cluster.set_duty(A, Duty::Draining));
    assert_eq!(cluster.finish_moves(), 1);
    assert!(cluster.0.logs().all(|(_, state)| state.leader != Some(A)));
    assert!(cluster.0.partition(LogId::BOOKMARKS).unwrap().in_sync.contains(&A));
}

#[test]
fn lost_node_loses_its_vote_unless_fewer_than_three_would_be_left() {
    for (nodes, voters_left) in [(3, 3), (4, 3), (6, 5)] {
        let mut cluster = Cluster::with_racks(&vec![None; nodes]);
        let voters = cluster.0.next_voters(&[A].into());
        cluster.set(B, NodeState::Down);
        assert_eq!(cluster.0.next_voters(&voters), voters);
        cluster.0.apply(Command::DeclareLost { node: B, incarnation: cluster.incarnation(B) });
        let next = cluster.0.next_voters(&voters);
        assert_eq!((next.len(), next.contains(&B)), (voters_left, nodes == 3));
    }
}

#[test]
fn second_disk_in_trouble_stays_in_sync_and_does_not_lead() {
    let mut cluster = Cluster::new(true);
    cluster.set_trouble(A, DiskTrouble::Slow);
    assert_eq!((cluster.state().leader, cluster.in_sync()), (Some(B), vec![B, C]));
    cluster.set_trouble(B, DiskTrouble::Slow);
    assert_eq!((cluster.state().leader, cluster.in_sync()), (Some(C), vec![B, C]));
}

#[test]
fn unclean_election_that_an_admin_asks_for_picks_the_longest_log_at_hand() {
    let mut cluster = Cluster::new(true);
    cluster.define(TopicSpec { min_in_sync: Some(1), ..cluster.0.topics[&LOG.topic].spec.clone() });
    [B, C, A].into_iter().for_each(|node| cluster.set(node, NodeState::Down));
    [B, C].into_iter().for_each(|node| cluster.set(node, NodeState::Up));
    assert_eq!(cluster.state().leader, None);
    cluster.0.apply(Command::ElectUnclean { log: LOG, epoch: cluster.state().epoch });
    cluster.report_end(B, 1, 5);
    cluster.report_end(C, 1, 9);
    assert_eq!(cluster.state().leader, Some(C));
}

#[test]
fn protocol_rises_once_every_node_speaks_the_next_and_an_older_release_is_then_refused() {
    let mut cluster = Cluster::new(true);
    assert!(!cluster.restart_with(A, 2..=2));
    assert!(cluster.restart_with(A, 1..=2) && cluster.restart_with(B, 1..=3));
    assert_eq!(cluster.0.protocol, 1);
    // Until then, a node can go back to the old release.
    assert!(cluster.restart_with(A, 1..=1) && cluster.restart_with(A, 1..=2));
    assert!(cluster.restart_with(C, 1..=2));
    assert_eq!(cluster.0.protocol, 2);
    assert!(!cluster.restart_with(C, 1..=1));
}

#[test]
fn node_that_dies_while_it_is_sent_its_first_copy_can_be_removed_with_no_node_to_spare() {
    let mut cluster = Cluster::with_racks(&[None; 2]);
    cluster.define_topic(true);
    let added = cluster.add_node(None);
    cluster.move_to(&[added, A, B]);
    cluster.set(added, NodeState::Down);
    assert!(cluster.set_duty(added, Duty::Leaving));
    cluster.finish_moves();
    assert!(cluster.0.apply(Command::RemoveNode(added)).is_accepted);
    assert_eq!(cluster.in_sync(), [A, B]);
}

#[test]
fn old_copy_is_spared_for_room_only_while_enough_others_are_in_sync() {
    let mut cluster = Cluster::new(true);
    let is_spare = |cluster: &Cluster| cluster.0.can_spare_old_copy(C, cluster.state());
    cluster.restart(C, true);
    assert!(!is_spare(&cluster));
    cluster.set_trouble(C, DiskTrouble::Full);
    assert!(is_spare(&cluster));
    cluster.set(B, NodeState::Down);
    assert!(!is_spare(&cluster));
}
