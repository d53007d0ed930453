//! When too few nodes are left, writes are refused with the reason, and resume by themselves.

use std::time::{Duration, Instant};

use super::*;

const RECORDS: &str = "/v1/topics/t/records";
/// Far more than a refusal should take, and less than any client waits.
const PROMPTLY: Duration = Duration::from_secs(25);

/// Writes until it is told that nothing was written, and returns the reason. Only a write that was under
/// way when the node noticed the outage may have an unknown outcome, and none may succeed.
#[track_caller]
fn refusal(node: &Node) -> String {
    let began = Instant::now();
    let first = node.http().post(RECORDS, "in doubt");
    assert!([500, 503].contains(&first.status), "{}", first.text());
    let reason = node.http().post(RECORDS, "refused").failure(503);
    assert!(began.elapsed() < PROMPTLY, "the refusals took {:?}", began.elapsed());
    reason
}

/// The topic's records, apart from those whose outcome was unknown.
fn settled(cluster: &Cluster) -> String {
    cluster.ok("consume t -e").replace("in doubt\n", "")
}

#[test]
fn a_leader_without_a_majority_acknowledges_nothing_until_a_node_returns() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1");
    cluster.put_numbers("t", 0, 0..1);
    let leader = cluster.leader("t");
    let others = [1, 2].map(|step| (leader + step) % 3);
    let mut missing = others.map(|index| cluster.id_of(index).to_string());
    missing.sort();
    let mut producer = cluster.sh("produce t").spawn();
    producer.write("1\n");
    eventually("the producer is at work", || settled(&cluster) == lines(0..2));

    others.into_iter().for_each(|index| cluster[index].kill());
    producer.write("2\n");
    let reason = refusal(&cluster[leader]);
    assert_has(&reason, "majority");
    assert_has(&reason, &format!("nodes {}", missing.join(" and ")));
    let http = cluster[leader].http();
    assert_has(http.post("/v1/topics", json!({"name": "other"})).failure(503), "majority");
    assert_has(cluster.ok("cluster status"), "cut off from the majority");
    assert_eq!(cluster.partitions("t")[0]["end_offset"], 2);

    cluster[others[0]].start();
    producer.wait().success();
    assert_eq!(settled(&cluster), lines(0..3));
    assert_eq!(items(&cluster.json("topic list")).len(), 1);
}

#[test]
fn a_topic_that_needs_three_copies_refuses_writes_with_two_and_stays_readable() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1 -c min.insync.replicas=3");
    cluster.put_numbers("t", 0, 0..1);
    let follower = (cluster.leader("t") + 1) % 3;
    let missing = format!("without node {}", cluster.id_of(follower));
    cluster.lose(follower);
    for node in cluster.running() {
        let reason = refusal(node);
        assert_has(&reason, "min.insync.replicas");
        assert_has(&reason, &missing);
    }
    assert_eq!(settled(&cluster), lines(0..1));

    let mut producer = cluster.sh("produce t").stdin("1\n").spawn();
    cluster.start_the_rest();
    producer.wait().success();
    assert_eq!(settled(&cluster), lines(0..2));
}

#[test]
fn a_topic_with_one_copy_waits_for_its_node() {
    let mut cluster = Cluster::start();
    cluster.ok("topic create t -p 1 -r 1");
    cluster.put_numbers("t", 0, 0..1);
    let holder = cluster.leader("t");
    let missing = format!("on node {}", cluster.id_of(holder));
    cluster.lose(holder);
    assert_eq!(cluster.json("cluster status")["leaderless"], 1);
    let reason = cluster[(holder + 1) % 3].http().post(RECORDS, "refused").failure(503);
    assert_has(&reason, "has no leader");
    assert_has(&reason, &missing);

    let mut producer = cluster.sh("produce t").stdin("1\n").spawn();
    cluster.start_the_rest();
    producer.wait().success();
    assert_eq!(cluster.ok("consume t -e"), lines(0..2));
}
