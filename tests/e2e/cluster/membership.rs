//! Nodes that join, are drained, are restarted in turn, are removed, or stay dead.

use std::fs;

use super::load::Load;
use super::*;

#[test]
fn three_nodes_grow_to_five_and_shrink_to_three_under_load_and_end_balanced() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 4");
    (0..4).for_each(|partition| cluster.put_numbers("t", partition, 0..10));
    let load = Load::start(&cluster);

    cluster.add_node();
    cluster.add_node();
    cluster.start_the_rest();
    eventually("the new nodes have their share", || {
        cluster.counts("replicas") == [6; 5] && cluster.counts("leaders") == [2; 5]
    });
    load.assert_flows();

    for index in [4, cluster.controller().min(3)] {
        let id = cluster.id_of(index);
        cluster.fails(&format!("cluster remove {id}"), 1, "pass --yes");
        assert_has(
            cluster.ok(&format!("cluster remove {id} --yes")),
            &format!("removed node {id}"),
        );
        assert!(cluster[index].wait_for_exit().status.success());
        cluster.nodes.remove(index);
        load.assert_flows();
    }
    cluster.wait_until_whole();
    assert_eq!(cluster.counts("replicas"), [10; 3]);
    assert_eq!(cluster.counts("preferred_leaders").iter().max(), Some(&4));

    // The three that are left have all the votes, so they survive a failure.
    cluster.lose(0);
    load.assert_flows();
    load.finish(&cluster);
    assert_eq!(cluster.ok("consume t -e").lines().count(), 40);
}

#[test]
fn a_drained_node_leads_nothing_until_it_is_resumed_and_a_second_drain_is_refused() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 3");
    cluster.ok("topic create single -p 1 -r 1");
    cluster.put_numbers("single", 0, 0..10);
    let drained = cluster.leader("single");
    let (id, other) = (cluster.id_of(drained), cluster.id_of((drained + 1) % 3));

    assert_has(cluster.ok(&format!("cluster drain {}", cluster[drained].peer)), "can be stopped");
    cluster.fails(&format!("cluster drain {other}"), 1, "needs 2 other nodes");
    cluster.fails(&format!("cluster remove {other} --yes"), 1, "needs 2 other nodes");
    cluster.fails("cluster drain 9", 1, "there is no node");
    cluster[drained].terminate();
    assert_eq!(cluster.ok("consume single -e"), lines(0..10));

    cluster[drained].start();
    let entry = cluster.entry(&cluster.json("cluster status --wait 2m"), drained);
    assert_eq!(
        (&entry["state"], &entry["leaders"], &entry["replicas"]),
        (&json!("draining"), &json!(0), &json!(3))
    );
    cluster.ok(&format!("cluster resume {id}"));
    let entry = cluster.entry(&cluster.json("cluster status"), drained);
    assert_eq!((&entry["state"], &entry["leaders"]), (&json!("up"), &json!(1)));
}

#[test]
fn a_restart_of_one_node_at_a_time_fails_no_request_that_is_never_repeated() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1");
    let (load, mut written) = (Load::start(&cluster), 0);
    for _ in 0..3 {
        let leader = cluster.leader("t");
        let http = cluster[(leader + 1) % 3].http();
        std::thread::scope(|scope| {
            let stop = scope.spawn(|| cluster[leader].terminate());
            while !stop.is_finished() {
                http.post("/v1/topics/t/records", written).json();
                written += 1;
            }
        });
        cluster[leader].start();
        eventually("it is ready", || cluster[leader].http().get("/readyz").status == 200);
        assert_eq!(cluster[leader].status()["under_replicated"], 0);
        load.assert_flows();
    }
    load.finish(&cluster);
    assert_eq!(cluster.ok("consume t -e"), lines(0..written));
}

#[test]
fn a_removal_shows_its_moves_outlives_its_controller_and_can_be_called_off() {
    let mut cluster = Cluster::start_with(4, &["cluster.move_rate=1KiB"]);
    cluster.ok("topic create t -p 1");
    for _ in 0..4 {
        cluster
            .sh("produce t")
            .stdin(Vec::from_iter((0..20_000).map(|_| fastrand::alphanumeric() as u8)))
            .run()
            .success();
    }
    let before = cluster.partitions("t")[0]["replicas"].take();
    let controller = cluster.controller();
    let id = items(&before)[1..].iter().find(|it| cluster.index_of(it) != controller).unwrap();
    cluster.ok(&format!("cluster remove {id} --yes --no-wait"));
    let moves = eventually("the move is listed", || {
        Some(cluster.json("cluster status")["moves"].take()).filter(|it| !items(it).is_empty())
    });
    assert_eq!((&moves[0]["topic"], &moves[0]["from"]), (&json!("t"), &before));
    assert!(!items(&moves[0]["to"]).contains(id));

    cluster.lose(controller);
    assert_eq!(cluster.json("cluster status")["moves"], moves);
    cluster[controller].start();
    cluster.ok(&format!("cluster resume {id} --no-wait"));
    assert_eq!(
        cluster.entry(&cluster.json("cluster status"), cluster.index_of(id))["duty"],
        "full"
    );
}

#[test]
fn a_dead_node_has_its_copies_made_again_and_once_removed_returns_only_empty() {
    let mut cluster = Cluster::start_with(4, &["cluster.replace_after=5s"]);
    cluster.ok("topic create t -p 4");
    cluster.ok("topic create single -p 1 -r 1");
    (0..4).for_each(|partition| cluster.put_numbers("t", partition, 0..10));
    let dead = cluster.leader("single");
    let id = cluster.id_of(dead);
    cluster.lose(dead);
    eventually("only the single copy is left on it", || {
        let entry = cluster.entry(&cluster.json("cluster status"), dead);
        entry["lost"] == true && entry["replicas"] == 1 && entry["voter"] == false
    });
    cluster.fails(
        &format!("cluster remove {id} --yes"),
        1,
        "only complete copy of partition 0 of topic \"single\"",
    );
    cluster.ok("topic delete single --yes");
    cluster.ok(&format!("cluster remove {id} --yes"));
    assert_eq!(cluster.counts("replicas"), [4; 3]);

    assert_has(cluster[dead].serve_command().run().failure(1), "has been removed from its cluster");
    fs::remove_dir_all(cluster[dead].data_dir()).unwrap();
    cluster.start_the_rest();
    eventually("it has its share", || cluster.counts("replicas") == [3; 4]);
    assert_eq!(cluster.ok("consume t -e").lines().count(), 40);
}

#[test]
fn balancing_evens_out_what_deleting_topics_has_left() {
    let cluster = Cluster::start();
    for number in 0..9 {
        cluster.ok(&format!("topic create t{number} -p 1 -r 1"));
    }
    let keeper = cluster.leader("t0");
    for number in (1..9).filter(|number| cluster.leader(&format!("t{number}")) != keeper) {
        cluster.ok(&format!("topic delete t{number} --yes"));
    }
    cluster.put_numbers("t0", 0, 0..10);
    let uneven = cluster.counts("replicas");
    assert_eq!(cluster.json("cluster balance --dry-run")["planned"], 2);
    assert_eq!(cluster.counts("replicas"), uneven);
    assert_has(cluster.ok("cluster balance"), "2 moves");
    assert_eq!([cluster.counts("replicas"), cluster.counts("leaders")], [[1; 3]; 2]);
    assert_eq!(cluster.ok("consume t0 -e"), lines(0..10));
}
