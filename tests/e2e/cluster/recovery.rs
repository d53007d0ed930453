//! Nodes that start on a folder with a past: after a crash, wiped, rolled back, or from a release.

use std::fs;

use super::*;
use crate::fixture::{assert_answers, commit_open_transaction, copy, fixture};

/// A cluster whose topic `t` has the numbers from 0 to 9, of which the group `g` has read four.
fn stocked() -> Cluster {
    let cluster = Cluster::start();
    cluster.ok("topic create t -p 1");
    cluster.put_numbers("t", 0, 0..10);
    cluster.ok("group seek g t --to 4");
    cluster
}

/// Shows that a node has a vote and its copies: the cluster goes on with it, without either other node.
fn assert_counts(cluster: &mut Cluster, index: usize, mut end: u64) {
    for other in [1, 2].map(|step| (index + step) % 3) {
        cluster.lose(other);
        cluster.put_numbers("t", 0, end..end + 1);
        end += 1;
        assert_eq!(cluster.ok("consume t -g g --peek -e"), lines(4..end));
        cluster.start_the_rest();
    }
    // Its own copy is read from its disk, since it may never have led.
    cluster[index].terminate();
    cluster[index].ok("log verify --data-dir data");
    let batches = cluster[index].sh("log inspect t --entries --data-dir data --json").run();
    let records: u64 = batches.json_lines().iter().map(|it| it["records"].as_u64().unwrap()).sum();
    assert_eq!(end, records);
}

#[test]
fn everything_survives_a_kill_of_all_nodes() {
    let mut cluster = stocked();
    cluster.ok("topic create quick -p 1 -c durability=async");
    cluster.put_numbers("quick", 0, 0..10);
    cluster.sh("produce t --atomic").stdin("10\n").run().success();
    let mut open = cluster.sh("produce t --atomic --txn-id x --txn-timeout 15m").spawn();
    open.write("11\n");
    eventually("it has written", || cluster.ok("consume t -e --uncommitted") == lines(0..12));
    let ids = |cluster: &Cluster| [0, 1, 2].map(|index| cluster.id_of(index));
    let old_ids = ids(&cluster);

    cluster.nodes.iter_mut().for_each(Node::kill);
    let node_file = cluster[0].data_dir().join("cluster");
    let before = fs::read(&node_file).unwrap();
    cluster[0].ok("log verify --data-dir data");
    assert!(fs::read(&node_file).unwrap() == before, "verifying has changed the node's file");

    // Two nodes are enough for all but the `async` topic.
    (1..3).for_each(|index| cluster[index].launch());
    (1..3).for_each(|index| _ = cluster[index].process().listening_address());
    assert_eq!(cluster.ok("consume t -g g --peek -e"), lines(4..11));
    open.wait().success();
    cluster.start_the_rest();
    assert_eq!(cluster.ok("consume t -e"), lines(0..12));
    assert_eq!(cluster.ok("consume quick -e"), lines(0..10));
    assert_eq!(ids(&cluster), old_ids);
}

#[test]
fn a_voter_that_returns_empty_is_a_new_node_with_the_old_ones_copies() {
    let mut cluster = stocked();
    // This one has the lowest address, so it would form a second cluster if any node did.
    cluster[0].kill();
    fs::remove_dir_all(cluster[0].data_dir()).unwrap();
    cluster.start_the_rest();
    assert_eq!(cluster.id_of(0), 4);
    assert_counts(&mut cluster, 0, 10);
}

/// Copies a node's folder as it is now, and returns a function that kills the node and puts the copy back.
fn snapshot(node: &Node) -> impl FnOnce(&mut Node) + use<> {
    let saved = node.folder().join("saved");
    copy(&node.data_dir(), &saved);
    move |node| {
        node.kill();
        fs::remove_dir_all(node.data_dir()).unwrap();
        fs::rename(saved, node.data_dir()).unwrap();
    }
}

#[test]
fn a_voter_that_returns_from_an_earlier_run_is_a_new_node() {
    let mut cluster = stocked();
    let index = cluster.leader("t");
    cluster[index].terminate();
    let roll_back = snapshot(&cluster[index]);
    cluster.start_the_rest();
    cluster.put_numbers("t", 0, 10..20);

    roll_back(&mut cluster[index]);
    cluster.start_the_rest();
    assert_has(cluster[index].log(), "joins as a new node");
    assert_eq!(cluster.id_of(index), 4);
    assert_counts(&mut cluster, index, 20);
}

#[test]
fn a_voter_that_returns_from_a_copy_of_its_last_run_catches_up() {
    let mut cluster = stocked();
    let index = cluster.leader("t");
    cluster[index].freeze();
    let roll_back = snapshot(&cluster[index]);
    cluster[index].thaw();
    cluster.ok("topic create later -p 1");
    cluster.put_numbers("t", 0, 10..20);

    roll_back(&mut cluster[index]);
    cluster.start_the_rest();
    cluster[index].ok("topic describe later");
    assert_counts(&mut cluster, index, 20);
}

#[tokio::test]
async fn a_released_folder_becomes_the_first_node_and_the_others_take_over() {
    const FIXTURE: &str = "format-1";
    // It is not the node with the lowest address, which would form the cluster anyway.
    const FIRST: usize = 1;
    let mut cluster = Cluster::unstarted(3);
    copy(&fixture(FIXTURE).join("data"), &cluster[FIRST].data_dir());
    cluster[FIRST].start();
    assert_answers(&cluster[FIRST], FIXTURE, &[]);

    cluster.start_the_rest();
    assert_eq!(cluster.id_of(FIRST), 1);
    for topic in ["clicks", "ledger", "orders", "users"] {
        assert!(cluster.partitions(topic).iter().all(|it| items(&it["in_sync"]).len() == 3));
    }
    cluster.lose(FIRST);
    for node in cluster.running() {
        // Each copy divides its log into files in its own way.
        assert_answers(node, FIXTURE, &["segments", "bytes"]);
    }
    commit_open_transaction(&cluster[0]).await;
}
