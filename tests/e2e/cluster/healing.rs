//! Nodes whose files are damaged. They mend themselves from the others.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

fn stocked(settings: &[&str], flags: &str) -> Cluster {
    let cluster = Cluster::start_with(3, settings);
    cluster.ok(format!("topic create t -p 1 {flags}").trim_end());
    cluster.put_numbers("t", 0, 0..19);
    // The tests damage the last batch, which is this record alone.
    cluster.put_numbers("t", 0, 19..20);
    cluster
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

/// The folder of the first partition of `t` on a node.
fn log_folder(cluster: &Cluster, index: usize) -> PathBuf {
    let id = cluster.json("topic describe t")["id"].take();
    cluster[index].data_dir().join(format!("logs/{}-0", id.as_str().unwrap()))
}

fn flip_last_bit_of_segment(folder: &Path) {
    let path = folder.join(format!("{:020}.log", 0));
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Shows that the node's own copy is whole, by reading it from the node's disk.
fn assert_mended(cluster: &mut Cluster, index: usize) {
    cluster.wait_until_whole();
    cluster[index].terminate();
    cluster[index].ok("log verify --data-dir data");
    let batches = cluster[index].sh("log inspect t --entries --data-dir data --json").run();
    assert_eq!(
        batches.json_lines().iter().map(|it| it["records"].as_u64().unwrap()).sum::<u64>(),
        20
    );
}

#[test]
fn damage_that_a_read_finds_on_the_leader_reaches_no_reader_and_is_mended() {
    let mut cluster = stocked(&["memory.tail=0"], "");
    let leader = cluster.leader("t");
    let folder = log_folder(&cluster, leader);
    // A clean stop leaves nothing in the journal that could write the bit again.
    cluster[leader].terminate();
    flip_last_bit_of_segment(&folder);
    cluster.start_the_rest();
    eventually("it leads again", || cluster.leader("t") == leader);

    assert_eq!(cluster.ok("consume t -e"), lines(0..20));
    cluster[leader].wait_for_log("is mended");
    assert!(names_in(&folder).iter().all(|name| !name.ends_with(".old") && name != "damaged"));
    assert_mended(&mut cluster, leader);
}

#[test]
fn damage_that_the_scrub_finds_on_a_follower_is_mended() {
    let mut cluster = stocked(&["scrub.interval=1s"], "");
    let follower = (cluster.leader("t") + 1) % 3;
    let folder = log_folder(&cluster, follower);
    cluster[follower].terminate();
    flip_last_bit_of_segment(&folder);
    cluster[follower].start();
    cluster[follower].wait_for_log("is mended");
    assert_mended(&mut cluster, follower);
}

#[test]
fn a_repair_leaves_a_damaged_copy_for_the_node_to_mend_when_it_starts() {
    let mut cluster = stocked(&["scrub.interval=none"], "");
    let follower = (cluster.leader("t") + 1) % 3;
    let folder = log_folder(&cluster, follower);
    cluster[follower].terminate();
    flip_last_bit_of_segment(&folder);
    let report = cluster[follower].ok("log repair --data-dir data");
    assert_has(&report, "lost here, but kept by other nodes: offset 19");
    cluster[follower].start();
    cluster[follower].wait_for_log("is mended");
    assert_mended(&mut cluster, follower);
}

#[test]
fn damage_to_an_only_copy_waits_for_a_repair() {
    let mut cluster = stocked(&[], "-r 1");
    let holder = cluster.leader("t");
    let folder = log_folder(&cluster, holder);
    cluster[holder].terminate();
    flip_last_bit_of_segment(&folder);
    cluster.start_the_rest();
    assert_has(
        cluster[holder].http().get("/v1/topics/t/records?from=start").failure(500),
        "tidelog log repair",
    );
    eventually("it is known to have no leader", || {
        cluster.json("cluster status")["leaderless_topics"] == json!(["t"])
    });

    cluster[holder].terminate();
    cluster[holder].ok("log repair --data-dir data");
    cluster.start_the_rest();
    cluster.put_numbers("t", 0, 20..21);
    assert_eq!(cluster.ok("consume t -e"), lines(0..19) + "20\n");
}

/// Jepsen's analysis of NATS 2.12, where a node with damaged metadata was elected and deleted a stream.
#[test]
fn a_node_whose_own_files_are_damaged_or_missing_helps_elect_nobody_and_joins_afresh() {
    let zero: fn(&Path) = |path| fs::write(path, vec![0; fs::read(path).unwrap().len()]).unwrap();
    let remove: fn(&Path) = |path| fs::remove_file(path).unwrap();
    let harms =
        [("cluster", zero), ("checkpoint", zero), ("cluster", remove), ("checkpoint", remove)];
    let mut cluster = stocked(&[], "");
    for (new_id, (file, harm)) in (4..).zip(harms) {
        let damaged = cluster.leader("t");
        let (other, away) = ((damaged + 1) % 3, (damaged + 2) % 3);
        cluster[damaged].kill();
        cluster[away].kill();
        harm(&cluster[damaged].data_dir().join(file));
        cluster[damaged].launch();
        eventually("it has set its files aside", || {
            names_in(&cluster[damaged].data_dir()).iter().any(|name| name.starts_with("set-aside"))
        });
        eventually("no majority is left", || cluster[other].status()["cut_off"] == true);

        cluster.start_the_rest();
        assert_eq!(cluster.id_of(damaged), new_id);
        assert_eq!(cluster[damaged].ok("consume t -e"), lines(0..20));
        eventually("its old files are gone", || {
            !names_in(&cluster[damaged].data_dir()).iter().any(|name| name.starts_with("set-aside"))
        });
    }
    let last = cluster.index_of(&json!(7));
    assert_mended(&mut cluster, last);
}

#[test]
fn logs_that_were_set_aside_are_kept_for_good_if_one_was_an_only_copy() {
    let mut cluster = stocked(&[], "-r 1");
    let holder = cluster.leader("t");
    let root = cluster[holder].data_dir();
    let log = log_folder(&cluster, holder).strip_prefix(&root).unwrap().to_owned();
    cluster[holder].terminate();
    fs::remove_file(root.join("checkpoint")).unwrap();
    cluster[holder].start();
    cluster[holder].wait_for_log("they stay until you delete them");

    cluster.ok("topic alter t -c unclean.leader.election.enable=true -r 3");
    cluster[holder].wait_for_log("although it may lack acknowledged records");
    cluster.wait_until_whole();
    let kept = names_in(&root).into_iter().find(|name| name.starts_with("kept-")).unwrap();
    assert!(names_in(&root.join(kept).join(log)).iter().any(|name| name.ends_with(".log")));
}

#[test]
fn a_node_with_damaged_files_leaves_them_alone_while_no_other_node_answers() {
    let mut cluster = Cluster::start_of(1);
    cluster.ok("topic create t -p 1");
    cluster[0].terminate();
    let path = cluster[0].data_dir().join("cluster");
    let sound = fs::read(&path).unwrap();
    fs::write(&path, "damaged").unwrap();
    cluster[0].launch();
    cluster[0].wait_for_log("once another node of its cluster answers");
    cluster[0].kill();
    assert_eq!(fs::read(&path).unwrap(), b"damaged");

    fs::write(&path, sound).unwrap();
    cluster.start_the_rest();
    cluster.ok("topic describe t");
}
