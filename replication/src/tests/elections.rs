//! In-sync sets and elections, in the cases that other brokers have got wrong.

use super::*;

/// KAFKA-7128.
#[test]
fn follower_that_reaches_a_new_leaders_stale_high_watermark_is_not_in_sync() {
    let mut cluster = Cluster::new(true);
    cluster.restart(A, true);
    let mut leader = cluster.leadership();
    leader.hear(A, cluster.progress(A, has(5)), &marks(5, 10, 10));
    assert_eq!(leader.requested(), None);
    leader.hear(A, cluster.progress(A, has(10)), &marks(5, 10, 10));
    assert!(leader.waits_for(A));
}

/// KAFKA-13141.
#[test]
fn diverged_follower_with_a_high_end_is_not_in_sync_and_commits_nothing() {
    let mut cluster = Cluster::new(true);
    cluster.restart(A, true);
    let mut leader = cluster.leadership();
    for needs in [Needs::EndOf { epoch: 1 }, has(20)] {
        [A, C]
            .into_iter()
            .for_each(|node| leader.hear(node, cluster.progress(node, needs), &marks(5, 5, 10)));
        assert_eq!((leader.requested(), leader.replicated_end()), (None, Offset(0)));
    }
}

/// KIP-966.
#[test]
fn last_in_sync_replica_that_may_have_lost_its_tail_waits_for_an_eligible_one() {
    let mut cluster = Cluster::new(false);
    cluster.set(C, NodeState::Down);
    cluster.set(B, NodeState::Down);
    cluster.restart(A, false);
    cluster.set(C, NodeState::Up);
    assert_eq!(cluster.state().leader, None);
    cluster.set(B, NodeState::Up);
    assert_eq!(cluster.state().leader, Some(B));
}

#[test]
fn longest_log_leads_once_every_last_known_replica_has_answered() {
    let mut cluster = Cluster::new(false);
    [C, B, A].into_iter().for_each(|node| cluster.set(node, NodeState::Down));
    cluster.restart(A, false);
    cluster.restart(C, false);
    cluster.restart(B, false);
    cluster.report_end(A, 1, 30);
    cluster.report_end(C, 1, 10);
    assert_eq!(cluster.state().leader, None);
    cluster.report_end(B, 2, 20);
    assert_eq!(cluster.state().leader, Some(B));
}

#[test]
fn nothing_is_committed_below_the_minimum() {
    let mut cluster = Cluster::new(true);
    cluster.set(B, NodeState::Down);
    cluster.set(C, NodeState::Down);
    assert_eq!(cluster.leadership().replicated_end(), Offset(0));
    assert!(cluster.state().is_complete(C) && !cluster.state().is_complete(B));
}

#[test]
fn leader_waits_for_a_joiner_until_the_controller_has_answered() {
    let mut cluster = Cluster::new(true);
    let (mut leader, request) = cluster.with_c_rejoining();
    leader.hear(B, cluster.progress(B, has(20)), &marks(10, 0, 20));
    assert_eq!(leader.replicated_end(), Offset(10));
    cluster.change(A, ReplicaChange::InSync(request));
    assert_eq!(cluster.in_sync(), [A, B, C]);
}

/// KIP-841.
#[test]
fn late_request_to_add_a_replica_whose_node_is_stopping_is_refused() {
    let mut cluster = Cluster::new(true);
    let (_, request) = cluster.with_c_rejoining();
    cluster.set(C, NodeState::Stopped);
    cluster.change(A, ReplicaChange::InSync(request));
    assert_eq!(cluster.in_sync(), [A, B]);
}

/// KIP-903.
#[test]
fn late_request_to_add_a_replica_that_has_restarted_or_returned_empty_is_refused() {
    let mut cluster = Cluster::new(true);
    let (_, request) = cluster.with_c_rejoining();
    cluster.restart(C, false);
    cluster.change(A, ReplicaChange::InSync(request));
    assert_eq!(cluster.in_sync(), [A, B]);

    let (_, request) = cluster.with_c_rejoining();
    cluster.0.apply(Command::AddNode {
        folder: Uuid::from_u128(4),
        peer: C.to_string(),
        rack: None,
    });
    cluster.restart(NodeId(4), true);
    cluster.change(A, ReplicaChange::InSync(request));
    assert_eq!(
        (cluster.in_sync(), &cluster.state().replicas[..]),
        (vec![A, B], &[A, B, NodeId(4)][..])
    );
}

#[test]
fn copy_of_a_refused_request_cannot_succeed_later() {
    let mut cluster = Cluster::new(true);
    let (mut leader, request) = cluster.with_c_rejoining();
    cluster.set(C, NodeState::Down);
    cluster.change(A, ReplicaChange::InSync(request.clone()));
    leader.update(cluster.state(), &cluster.0);
    assert!(!leader.waits_for(C));
    cluster.set(C, NodeState::Up);
    cluster.change(A, ReplicaChange::InSync(request));
    assert_eq!(cluster.in_sync(), [A, B]);
}

/// KAFKA-8733.
#[test]
fn slow_leader_steps_down_and_only_a_quick_one_evicts_its_followers() {
    let (cluster, late) = (Cluster::new(true), MAX_LAG + Duration::from_secs(1));
    let mut slow = cluster.leadership();
    assert!(!slow.check_lag(Offset(0), Offset(10), Duration::ZERO));
    assert!(slow.check_lag(Offset(0), Offset(10), late));
    assert_eq!(slow.requested(), None);

    let mut quick = cluster.leadership();
    quick.hear(B, cluster.progress(B, has(10)), &marks(0, 0, 10));
    assert!(!quick.check_lag(Offset(10), Offset(10), Duration::ZERO));
    assert!(!quick.check_lag(Offset(10), Offset(10), late));
    assert_eq!(
        BTreeSet::from_iter(quick.requested().unwrap().members.keys().copied()),
        [A, B].into()
    );
}

/// etcd 13509.
#[test]
fn run_from_an_old_copy_of_a_data_folder_is_refused() {
    let mut cluster = Cluster::new(true);
    let run = Run { nonce: Uuid::from_u128(5), ..cluster.0.nodes[&B].run };
    let register = Command::Register(Box::new(Registration { run, ..cluster.next_run(B) }));
    assert!(!cluster.0.apply(register).is_accepted);
}

#[test]
fn follower_that_is_behind_with_the_metadata_is_not_taken_into_the_in_sync_set() {
    let mut cluster = Cluster::new(true);
    let stale = cluster.state().version;
    cluster.restart(C, true);
    let mut leader = cluster.leadership();
    leader.hear(C, Progress { version: stale, ..cluster.progress(C, has(10)) }, &marks(10, 0, 10));
    assert_eq!(leader.requested(), None);
}

#[test]
fn topic_that_has_just_become_sync_still_distrusts_a_replica_that_crashes() {
    let mut cluster = Cluster::new(false);
    [C, B].into_iter().for_each(|node| cluster.set(node, NodeState::Down));
    cluster.define_topic(true);
    cluster.restart(A, false);
    assert_eq!(cluster.state().leader, None);
    assert!(!cluster.state().may_be_unsynced(A) && cluster.state().may_be_unsynced(B));
}

#[test]
fn next_longest_log_leads_if_the_longest_is_lost_before_anything_is_committed() {
    let mut cluster = Cluster::new(false);
    [C, B, A].into_iter().for_each(|node| cluster.set(node, NodeState::Down));
    [B, A].into_iter().for_each(|node| cluster.restart(node, false));
    cluster.report_end(A, 1, 20);
    cluster.report_end(B, 1, 10);
    assert_eq!(cluster.state().leader, Some(A));
    cluster.0.apply(Command::AddNode {
        folder: Uuid::from_u128(4),
        peer: A.to_string(),
        rack: None,
    });
    cluster.report_end(B, 1, 10);
    assert_eq!(cluster.state().leader, Some(B));
}
