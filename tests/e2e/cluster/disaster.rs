//! Backups of a running cluster, and going on from one node when the others are lost.

use std::fs;

use super::load::{ATOMIC_TOPIC, Load, TOPIC};
use super::*;
use crate::fixture::copy;

#[test]
fn a_backup_taken_under_load_has_each_transaction_whole_and_restores_to_a_cluster_of_another_size()
{
    let cluster = Cluster::start_of(4);
    cluster.ok("topic create quiet -p 2 --compact");
    cluster.put("quiet", [json!({ "key": "k", "value": "v" })]);
    let load = Load::start(&cluster);
    let backup = cluster[0].folder().join("backup");
    let mut acknowledged = 0;
    for node in &cluster.nodes {
        acknowledged = cluster.ok(&format!("consume {TOPIC} -p 0 -e")).lines().count();
        node.ok(&format!("backup --to {}", backup.display()));
        load.assert_flows();
    }
    load.finish(&cluster);
    let old_id = cluster.json("cluster status")["id"].take();

    let mut restored = Cluster::unstarted(2);
    restored[1].ok(&format!("restore --from {} --data-dir data", backup.display()));
    drop(cluster);
    restored.start_the_rest();
    assert_ne!(restored.json("cluster status")["id"], old_id);
    assert_eq!(restored.counts("replicas"), [8; 2]);
    assert_eq!(restored.ok("get quiet k"), "v\n");
    let read = |topic, partition| restored.ok(&format!("consume {topic} -p {partition} -e"));
    assert!(read(TOPIC, 0).starts_with(&lines(0..acknowledged as u64)));
    let transactions = [0, 1, 2].map(|partition| read(ATOMIC_TOPIC, partition));
    assert!(
        transactions.iter().all(|it| !it.is_empty() && *it == transactions[0]),
        "{transactions:?}"
    );
    for (partition, bookmark) in (0..).zip(restored.committed("readers")) {
        assert!((1..=read(TOPIC, partition).lines().count() as u64).contains(&bookmark));
    }
}

#[test]
fn a_backup_copies_only_what_is_new_keeps_the_users_and_fails_while_a_partition_has_no_leader() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1 -r 1");
    cluster
        .sh("produce t")
        .stdin(Vec::from_iter((0..2_000_000).map(|_| fastrand::alphanumeric() as u8)))
        .run()
        .success();
    let holder = cluster.leader("t");
    let asked = (holder + 1) % 3;
    cluster
        .sh("user create root --admin --password-stdin")
        .stdin(crate::access::password_of("root"))
        .run()
        .success();
    cluster.nodes.iter_mut().for_each(Node::log_in_as_root);
    let copied = || cluster[asked].json("backup --to backup")["copied_bytes"].as_u64().unwrap();
    assert!(copied() > 1_000_000 && copied() < 10_000);

    cluster.lose(holder);
    cluster[asked].fails("backup --to backup", 1, "has no leader");
    cluster[asked].ok("restore --from backup --data-dir alone");
    let mut alone = Cluster::unstarted(1);
    copy(&cluster[asked].folder().join("alone"), &alone[0].data_dir());
    alone[0].start();
    alone[0].fails("topic list", 1, "needs a login");
    alone[0].log_in_as_root();
    assert_eq!(alone[0].ok("consume t -e").len(), 2_000_001);
}

#[test]
fn a_survivor_says_what_it_lacks_and_then_founds_a_new_cluster_that_the_old_nodes_cannot_join() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1");
    cluster.ok("topic create single -p 1 -r 1");
    cluster.put_numbers("t", 0, 0..10);
    cluster.put_numbers("single", 0, 0..10);
    cluster.ok("group seek g t --to 4");
    let mut open = cluster.sh("produce t --atomic --txn-id x --txn-timeout 15m").spawn();
    open.write("never committed\n");
    eventually("it has written", || {
        cluster.ok("consume t -e --uncommitted").ends_with("committed\n")
    });
    let old = cluster.leader("single");
    let (survivor, holder) = ((old + 1) % 3, cluster.id_of(old));

    const RECOVER: &str = "cluster recover --data-dir data";
    cluster[survivor].fails(RECOVER, 1, "stop the broker first");
    cluster.nodes.iter_mut().for_each(Node::kill);
    drop(open);
    let report = cluster[survivor].json(&format!("{RECOVER} --dry-run"));
    assert_eq!(
        report["at_risk"],
        json!([{ "topic": "single", "partition": 0, "has_copy": false, "others": [holder] }])
    );
    let refusal = cluster[survivor].try_sh(RECOVER).failure(1);
    ["single", "everything", "pass --yes"].iter().for_each(|words| assert_has(&refusal, words));
    cluster[survivor].ok(&format!("{RECOVER} --yes"));
    cluster[survivor].fails(RECOVER, 1, "not the folder of a node");

    cluster[survivor].start();
    assert_has(cluster[old].serve_command().run().failure(1), "two clusters cannot be merged");
    for index in (0..3).filter(|index| *index != survivor) {
        fs::remove_dir_all(cluster[index].data_dir()).unwrap();
    }
    cluster.start_the_rest();
    cluster.put_numbers("t", 0, 10..11);
    cluster.put_numbers("single", 0, 0..1);
    assert_eq!(cluster.ok("consume single -e"), lines(0..1));
    cluster.lose(survivor);
    assert_eq!(cluster.ok("consume t -g g --peek -e"), lines(4..11));
}

#[test]
fn a_survivor_that_went_down_first_shows_a_lower_version_of_the_metadata() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1");
    cluster.lose(0);
    cluster.put_numbers("t", 0, 0..10);
    [1, 2].into_iter().for_each(|index| cluster[index].kill());
    let version = |index: usize| {
        let report = cluster[index].json("cluster recover --data-dir data --dry-run");
        report["metadata_version"].as_u64().unwrap()
    };
    assert!(version(0) < version(1).min(version(2)));
}
