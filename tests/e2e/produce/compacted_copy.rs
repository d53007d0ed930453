//! Copying a compacted topic in which a key lies in several partitions.

use serde_json::{Value, json};

use super::{Topic, assert_says};
use crate::harness::{Broker, eventually};

const KEYS: usize = 12;

/// The key's value, or `None` if it has none.
fn get(topic: &Topic, key: &str) -> Option<String> {
    let output = topic.command("get", key).run();
    if output.status.success() {
        return Some(output.success().trim_end().to_owned());
    }
    assert_says(&output.failure(1), &["has no value"]);
    None
}

fn lines<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// A record of the key `k` from a topic with three partitions.
fn record(partition: u32, append_time: i64, value: &str) -> Value {
    json!({
        "partition": partition, "partition_count": 3, "append_time": append_time,
        "event_time": 7, "key": "k", "value": value, "headers": [{"key": "h", "value": value}],
    })
}

/// Copies a topic that grew from two partitions to three before each key was set to `new`.
fn assert_copies_agree_with_a_grown_topic(new: Option<&str>, flags: &str) {
    let broker = Broker::start();
    let source = Topic::create(&broker, "source", "--compact -p 2");
    let input = |value: &str| (0..KEYS).map(|n| format!("k{n}:{value}\n")).collect::<String>();
    source.produce("-K :", input("old")).success();
    source.command("topic alter", "-p 3 -y").run().success();
    source.produce("-K : -Z", input(new.unwrap_or_default())).success();
    let mut dump = source.command("consume", "-e --json").run().json_lines();

    for direction in [1, -1] {
        // The sort is stable, so each partition's records stay in order.
        dump.sort_by_key(|record| direction * record["partition"].as_i64().unwrap());
        for partitions in [1, 3, 6] {
            let name = format!("copy{direction}-{partitions}");
            let copy = Topic::create(&broker, &name, &format!("--compact -p {partitions}"));
            copy.produce_piped(&format!("--format records {flags}"), lines(&dump)).success();
            for n in 0..KEYS {
                assert_eq!(get(&copy, &format!("k{n}")).as_deref(), new, "k{n} in {name}");
            }
        }
    }
}

#[test]
fn deleted_keys_stay_deleted() {
    assert_copies_agree_with_a_grown_topic(None, "");
}

#[test]
fn updated_keys_stay_updated() {
    assert_copies_agree_with_a_grown_topic(Some("new"), "");
}

#[test]
fn deleted_keys_stay_deleted_in_a_transaction() {
    assert_copies_agree_with_a_grown_topic(None, "--atomic");
}

#[test]
fn updated_keys_stay_updated_without_waiting_for_durability() {
    assert_copies_agree_with_a_grown_topic(Some("new"), "--acks 0");
}

#[test]
fn only_a_compacted_partition_that_has_the_newer_record_loses_the_older() {
    let broker = Broker::start();
    let input = lines(&[record(0, 20, "new"), record(1, 10, "old")]);
    let compacted = Topic::create(&broker, "compacted", "--compact -p 1");
    let output = compacted.produce("--format records", &input);
    output.success();
    assert_says(&output.stderr, &["left out 1 record ", "stored 1 record "]);
    assert_eq!(compacted.column("value"), json!(["new"]));

    let plain = Topic::create(&broker, "plain", "-p 1");
    plain.produce("--format records", &input).success();
    assert_eq!(plain.column("value"), json!(["new", "old"]));
}

#[test]
fn a_live_copy_keeps_every_partitions_record_and_repeats_the_newest_whole() {
    let broker = Broker::start();
    let copy = Topic::create(&broker, "copy", "--compact -p 3");
    let mut produce = copy.command("produce", "--format records").spawn();
    let arrivals = [record(1, 30, "new"), record(0, 10, "old"), record(2, 20, "middle")];
    for (arrival, stored) in arrivals.iter().zip([1, 3, 5]) {
        produce.write(lines([arrival]));
        eventually("the newest record is the last one stored", || copy.records().len() == stored);
        assert_eq!(get(&copy, "k").as_deref(), Some("new"));
    }
    let output = produce.wait();
    output.success();
    assert_says(&output.stderr, &["repeated 2 records "]);
    assert_eq!(copy.column("partition"), json!([0, 1, 1, 1, 2]));
    assert_eq!(copy.column("value"), json!(["old", "new", "new", "new", "middle"]));
    let records = copy.records();
    for field in ["key", "event_time", "headers"] {
        assert_eq!(records[3][field], arrivals[0][field]);
    }
}
