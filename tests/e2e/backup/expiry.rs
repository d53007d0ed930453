//! Restoring a backup whose records have outlived their TTL since it was taken.

use std::time::UNIX_EPOCH;

use super::*;

/// Runs the command that `restore` gave to resume a topic's expiry.
fn resume(broker: &Broker, said: &str, topic: &str) {
    let commands = said.lines().filter_map(|line| line.strip_prefix("  tidelog "));
    let command = commands.into_iter().find(|it| it.split(' ').any(|word| word == topic));
    broker.ok(&format!("{} --yes", command.unwrap()));
}

fn is_paused(broker: &Broker, topic: &str) -> bool {
    broker.json(&format!("topic describe {topic}"))["settings"]["retention.paused"] == "true"
}

#[test]
fn topics_that_would_lose_all_or_some_records_come_back_paused_until_they_are_resumed() {
    // The source keeps its records however slow the machine is, and the restored broker does not.
    let mut broker = Broker::start_with(&["retention.paused=true"]);
    for topic in ["all --ttl 1ms", "some --ttl 1s", "none"] {
        broker.ok(&format!("topic create {topic} -p 1"));
    }
    ["all", "some", "none"].into_iter().for_each(|topic| broker.put_numbers(topic, 0, 0..3));
    let written = UNIX_EPOCH.elapsed().unwrap();
    eventually("the TTL has passed", || (UNIX_EPOCH.elapsed().unwrap() - written).as_secs() >= 1);
    broker.put_numbers("some", 0, 3..5);
    broker.ok("backup --to copy");

    let trial = broker.json("restore --from copy --data-dir trial --dry-run")["expiring"].take();
    assert_eq!(trial[0], json!({ "topic": "all", "records": 3, "tombstones": false }));
    assert_eq!((&trial[1]["topic"], trial.get(2)), (&json!("some"), None));
    assert!(!broker.folder().join("trial").exists());

    broker.restart_with(&["retention.paused=false"]);
    let said = restore(&mut broker);
    assert_eq!(broker.ok("consume all -e"), "0\n1\n2\n");
    assert_eq!(broker.ok("consume some -e"), "0\n1\n2\n3\n4\n");
    assert_eq!(["all", "some", "none"].map(|it| is_paused(&broker, it)), [true, true, false]);
    resume(&broker, &said, "all");
    assert_eq!(broker.ok("consume all -e"), "");
}

#[test]
fn tombstones_that_have_outlived_their_grace_come_back_paused_too() {
    let mut broker = Broker::start_with(&["retention.paused=true"]);
    broker.ok("topic create t -p 1 --compact -c delete.retention.ms=1ms");
    broker.sh("produce t -K : -Z").stdin("gone:1\ngone:\nkept:1\n").run().success();
    broker.ok("topic compact t");
    broker.ok("backup --to copy");

    broker.restart_with(&["retention.paused=false"]);
    let said = restore(&mut broker);
    broker.sh("produce t -K :").stdin("kept:2\n").run().success();
    broker.ok("topic compact t");
    assert_eq!(broker.ok("consume t -e -f %k,"), "gone,kept,");
    resume(&broker, &said, "t");
    eventually("the tombstone is purged", || broker.ok("consume t -e -f %k,") == "kept,");
}
