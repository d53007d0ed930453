//! How nodes find each other, and whom they keep out.

use std::collections::BTreeSet;

use super::nodes::SECRET;
use super::*;
use crate::harness::tidelog;

#[test]
fn nodes_form_one_cluster_whichever_starts_last() {
    for last in [0, 2] {
        let mut cluster = Cluster::unstarted(3);
        let early = Vec::from_iter((0..3).filter(|index| *index != last));
        early.iter().for_each(|index| cluster[*index].launch());
        early.iter().for_each(|index| cluster[*index].wait_for_log("for every seed to answer"));
        cluster.start_the_rest();

        let status = cluster.json("cluster status");
        assert_eq!([&status["under_replicated"], &status["leaderless"]], [0, 0]);
        assert_eq!(items(&status["nodes"]).len(), 3);
        for (index, node) in cluster.nodes.iter().enumerate() {
            node.ok("health");
            assert_eq!(node.json("cluster status")["id"], status["id"]);
            let expected = json!({
                "id": cluster.id_of(index),
                "peer": node.peer,
                "grpc": node.address(),
                "kafka": node.kafka_address(),
                "http": node.http_address(),
                "rack": null,
                "state": "up",
                "leaders": 0,
                "replicas": 0,
            });
            for status in [&status, &node.json("cluster status")] {
                let entry = cluster.entry(status, index);
                for (field, value) in expected.as_object().unwrap() {
                    assert_eq!(entry[field], *value, "{field} in {status}");
                }
            }
        }
    }
}

#[test]
fn a_fourth_node_joins_late_serves_old_topics_and_gets_new_ones() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create old -p 1");
    cluster.put_numbers("old", 0, 0..10);
    cluster.add_node();
    cluster.start_the_rest();
    assert_eq!(cluster.id_of(3), 4);
    assert_eq!(cluster[3].ok("consume old -e"), lines(0..10));

    cluster[3].ok("topic create new -p 4");
    let partitions = cluster.partitions("new");
    let led = partitions.iter().position(|it| it["leader"] == 4).expect("it leads a partition");
    assert!(partitions.iter().all(|it| items(&it["in_sync"]).len() == 3), "{partitions:?}");
    cluster.put_numbers("new", led as u32, 0..10);
    cluster.lose(3);
    assert_eq!(cluster.ok("consume new -e"), lines(0..10));
}

#[test]
fn a_node_with_another_secret_stays_out_and_says_why() {
    let mut cluster = Cluster::start_of(1);
    let stranger = cluster.add_node();
    stranger.set_secret("not what the other nodes have");
    stranger.launch();
    stranger.wait_for_log("has another cluster secret");
    stranger.wait_for_log("waiting for a cluster to join");
    assert_eq!(items(&cluster.json("cluster status")["nodes"]).len(), 1);

    cluster[1].terminate();
    cluster[1].set_secret(&format!("{SECRET}\n"));
    cluster.start_the_rest();
    assert!(cluster.nodes.iter().all(|node| !node.log().contains(SECRET)));
}

#[test]
fn a_node_needs_a_secret_that_is_long_enough() {
    let node = Node::unstarted();
    let (grpc, peer) = (node.address().to_string(), node.peer.to_string());
    let args = ["serve", "--grpc", &grpc, "--peer", &peer, "--seeds", &peer, "--rack", "east"];
    let serve = || tidelog(&args).arg("--data-dir").arg(node.data_dir());
    let refusal = serve().run();
    assert!(!refusal.status.success());
    assert_has(refusal.stderr, "TIDELOG_CLUSTER_SECRET");
    let refusal = serve().env("TIDELOG_CLUSTER_SECRET", "fifteen letters").run();
    assert!(!refusal.status.success() && !refusal.stderr.contains("fifteen"), "{refusal:?}");
    assert_has(refusal.stderr, "at least 16 characters");
    assert!(!node.data_dir().join("cluster").exists());

    let _process = serve().env("TIDELOG_CLUSTER_SECRET", "sixteen  letters").spawn();
    node.ok("health --wait 2m");
    assert_eq!(node.json("cluster status")["nodes"][0]["rack"], "east");
}

#[test]
fn seeds_of_two_clusters_are_an_error_that_changes_neither() {
    let [mut first, second] = [(); 2].map(|()| Cluster::start_of(1));
    let (id, seeds) = (first.json("cluster status")["id"].take(), [first[0].peer, second[0].peer]);
    let mut empty = Node::unstarted();
    empty.set_seeds(&seeds);
    assert_has(empty.serve_command().run().failure(1), "two clusters cannot be merged");

    first[0].terminate();
    first[0].set_seeds(&seeds);
    assert_has(first[0].serve_command().run().failure(1), "two clusters cannot be merged");
    first[0].set_seeds(&seeds[..1]);
    first.start_the_rest();
    second.wait_until_whole();
    assert_eq!(first.json("cluster status")["id"], id);
}

#[test]
fn a_members_folder_does_not_serve_alone() {
    let mut cluster = Cluster::start_of(2);
    cluster.ok("topic create t -p 1");
    cluster.put_numbers("t", 0, 0..10);
    for node in &mut cluster.nodes {
        node.kill();
        let alone = format!("serve --data-dir data --grpc {}", node.address());
        node.fails(&alone, 1, "start it with its --peer and --seeds");
    }
    cluster.start_the_rest();
    assert_eq!(cluster.ok("consume t -e"), lines(0..10));
}

#[test]
fn a_partitions_copies_are_in_different_racks() {
    const RACKS: [&str; 4] = ["east", "east", "east", "west"];
    let mut cluster = Cluster::unstarted(RACKS.len());
    for (node, rack) in cluster.nodes.iter_mut().zip(RACKS) {
        node.configure(&[&format!("cluster.rack={rack}")]);
    }
    cluster.start_the_rest();
    cluster.ok("topic create t -p 8 -r 2");
    for partition in items(&cluster.json("topic describe t")["partitions"]) {
        let racks = items(&partition["replicas"]).iter().map(|id| RACKS[cluster.index_of(id)]);
        assert_eq!(BTreeSet::from_iter(racks), ["east", "west"].into(), "{partition}");
    }
}
