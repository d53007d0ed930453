//! Every kind of topic is replicated, and so is every change to one.

use std::fs;

use super::*;

/// A value by which a topic's records are found in its files.
const MARK: &[u8] = b"to be found on the disk";

/// A cluster with the topic `t`, whose one partition has the numbers from 0 to 9.
fn cluster_with_digits(flags: &str) -> Cluster {
    let cluster = Cluster::start();
    cluster.ok(format!("topic create t -p 1 {flags}").trim_end());
    cluster.put_numbers("t", 0, 0..10);
    cluster
}

/// Kills a follower of `t`, and runs `meanwhile`. Then it brings the follower back, and makes it the
/// leader by killing the present one. Returns the follower.
fn promote_after_absence(cluster: &mut Cluster, meanwhile: impl FnOnce(&Cluster)) -> usize {
    // Replicas are elected in the order of this list, whose first is the leader.
    let replicas = cluster.partitions("t")[0]["replicas"].take();
    let [leader, follower] = [0, 1].map(|place| cluster.index_of(&replicas[place]));
    cluster.lose(follower);
    meanwhile(cluster);
    cluster.start_the_rest();
    cluster.lose(leader);
    assert_eq!(cluster.leader("t"), follower);
    follower
}

fn start_offset(cluster: &Cluster) -> u64 {
    cluster.partitions("t")[0]["start_offset"].as_u64().unwrap()
}

/// Whether a node has a segment of the topic with this id that holds [`MARK`].
fn has_segment(node: &Node, topic_id: &Value) -> bool {
    let folder = node.data_dir().join(format!("logs/{}-0", topic_id.as_str().unwrap()));
    fs::read_dir(folder).into_iter().flatten().flatten().any(|file| {
        file.path().extension().is_some_and(|it| it == "log")
            && fs::read(file.path()).is_ok_and(|it| it.windows(MARK.len()).any(|it| it == MARK))
    })
}

#[test]
fn an_async_topic_loses_nothing_with_one_node() {
    let mut cluster = cluster_with_digits("-c durability=async");
    promote_after_absence(&mut cluster, |cluster| cluster.put_numbers("t", 0, 10..20));
    cluster.put_numbers("t", 0, 20..30);
    assert_eq!(cluster.ok("consume t -e"), lines(0..30));

    cluster.start_the_rest();
    cluster.put_numbers("t", 0, 30..40);
    let leader = cluster.leader("t");
    cluster[leader].kill();
    assert_eq!(cluster.ok("consume t -e"), lines(0..40));
}

#[test]
fn a_follower_that_was_away_while_its_records_expired_does_not_bring_them_back() {
    let mut cluster = cluster_with_digits("");
    let follower = promote_after_absence(&mut cluster, |cluster| {
        cluster.put_numbers("t", 0, 10..20);
        cluster.ok("topic alter t --ttl 1s --yes");
        eventually("the records have expired", || start_offset(cluster) == 20);
        cluster.ok("topic alter t --ttl none");
        cluster.put_numbers("t", 0, 20..30);
    });
    cluster.put_numbers("t", 0, 30..40);
    assert_eq!((start_offset(&cluster), cluster.ok("consume t -e")), (20, lines(20..40)));
    assert_has(cluster[follower].log(), "afresh from its leader");
}

#[test]
fn a_follower_that_a_size_cap_has_left_behind_is_rebuilt() {
    let mut cluster = cluster_with_digits("-c segment.bytes=1KiB -c retention.bytes=4KiB");
    let mut old_start = 0;
    let follower = promote_after_absence(&mut cluster, |cluster| {
        (0..6).for_each(|batch| cluster.put_numbers("t", 0, batch * 100 + 10..batch * 100 + 110));
        old_start =
            eventually("the cap applies", || Some(start_offset(cluster)).filter(|it| *it > 10));
    });
    let stored = cluster.ok("consume t -e");
    let start = stored.lines().next().unwrap().parse().unwrap();
    assert!((old_start..=510).contains(&start), "it begins at {start}, after {old_start}");
    assert_eq!(stored, lines(start..610));
    assert_has(cluster[follower].log(), "afresh from its leader");
}

#[test]
fn a_key_stays_deleted_though_a_follower_never_saw_its_tombstone() {
    let mut cluster = cluster_with_digits("--compact -c delete.retention.ms=0");
    promote_after_absence(&mut cluster, |cluster| {
        cluster.put("t", [json!({"key": "0", "value": null})]);
        cluster.put_numbers("t", 0, 10..12);
        eventually("the tombstone is purged", || {
            cluster.ok("topic compact t");
            cluster.ok("consume t -e -f %k\\n") == lines(1..12)
        });
    });
    cluster.fails("get t 0", 1, "has no value");
    assert_eq!(cluster.ok("get t 1"), "1\n");
    assert_eq!(cluster.ok("consume t -e -f %k\\n"), lines(1..12));
}

#[test]
fn a_trim_holds_under_every_later_leader() {
    let mut cluster = cluster_with_digits("");
    promote_after_absence(&mut cluster, |cluster| {
        drop(cluster.ok("topic trim t --before 4 --yes"))
    });
    assert_eq!(cluster.ok("consume t -e"), lines(4..10));

    cluster.start_the_rest();
    let leader = cluster.leader("t");
    cluster[(leader + 1) % 3].ok("topic trim t --before 7 --yes");
    cluster[leader].kill();
    assert_eq!(cluster.ok("consume t -e"), lines(7..10));
}

#[test]
fn a_node_that_was_down_deletes_a_topic_and_does_not_take_it_for_its_successor() {
    let mut cluster = cluster_with_digits("");
    cluster.sh("produce t").stdin(MARK).run().success();
    cluster.ok("group seek g t --to 5");
    let (old_id, absent) = (cluster.json("topic describe t")["id"].take(), cluster.leader("t"));
    eventually("all have it", || cluster.nodes.iter().all(|node| has_segment(node, &old_id)));
    cluster.lose(absent);
    cluster.ok("topic delete t --yes");
    cluster.ok("topic create t -p 1");
    cluster.put_numbers("t", 0, 100..103);

    cluster.start_the_rest();
    eventually("none has it", || !cluster.nodes.iter().any(|node| has_segment(node, &old_id)));
    assert_eq!(cluster[absent].ok("consume t -g g -e"), lines(100..103));
}

#[test]
fn copies_are_added_and_removed_while_a_topic_serves() {
    let mut cluster = cluster_with_digits("-r 1");
    cluster.sh("produce t").stdin(MARK).run().success();
    let (id, first) = (cluster.json("topic describe t")["id"].take(), cluster.leader("t"));
    let copies = |cluster: &Cluster| cluster.nodes.iter().filter(|it| has_segment(it, &id)).count();
    let placed = |cluster: &Cluster| {
        let partition = cluster.json("topic describe t")["partitions"][0].take();
        ["replicas", "in_sync"].map(|field| items(&partition[field]).len())
    };
    assert_eq!(placed(&cluster), [1, 1]);

    cluster.ok("topic alter t -r 3");
    cluster.put_numbers("t", 0, 10..20);
    cluster.wait_until_whole();
    assert_eq!(placed(&cluster), [3, 3]);
    eventually("each node has a copy", || copies(&cluster) == 3);
    cluster.lose(first);
    let all = format!("{}{}\n{}", lines(0..10), str::from_utf8(MARK).unwrap(), lines(10..20));
    assert_eq!(cluster.ok("consume t -e"), all);

    cluster.ok("topic alter t -r 1 --yes");
    cluster.start_the_rest();
    assert_eq!(placed(&cluster), [1, 1]);
    eventually("one node has a copy", || copies(&cluster) == 1);
    cluster.put_numbers("t", 0, 20..30);
    assert_eq!(cluster.ok("consume t -e"), all + &lines(20..30));
}
