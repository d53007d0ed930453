//! Keys, times, headers, tombstones, partitions, codecs and acknowledgements.

use std::collections::{HashMap, HashSet};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{FLIGHTS, TEN_O_CLOCK, Topic};
use crate::harness::Broker;

#[test]
fn a_key_comes_from_the_flag_the_line_or_a_field() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    topic.produce("", "a:b\n").success();
    topic.produce("-k same", "1\n2\n").success();
    topic.produce("-K :", "al:x:y\n:z\n").success();
    topic.produce("-K \\t", "bo\ta b\n").success();
    topic.produce("--format csv --key-field ID", "id\n\"007\"\n").success();
    assert_eq!(topic.column("key"), json!([null, "same", "same", "al", "", "bo", "007"]));
    assert_eq!(
        topic.column("value"),
        json!(["a:b", "1", "2", "x:y", "z", "a b", r#"{"id":"007"}"#])
    );
}

#[test]
fn a_key_keeps_to_one_partition() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 4");
    topic.produce("--format csv --key-field dest", FLIGHTS).success();
    let mut homes = HashMap::new();
    for record in topic.records() {
        let partition = record["partition"].as_u64().unwrap();
        assert_eq!(*homes.entry(record["key"].to_string()).or_insert(partition), partition);
    }
    assert_eq!(homes.into_values().collect::<HashSet<_>>().len(), 4);
}

#[test]
fn the_partition_flag_beats_the_key_and_the_input() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 3");
    topic.produce("-p 2 -K :", "a:1\nb:2\nc:3\nd:4\n").success();
    topic.produce("-p 2 --format records", r#"{"partition":9,"value":"5"}"#).success();
    assert_eq!(topic.column("partition"), json!([2, 2, 2, 2, 2]));
}

#[test]
fn every_spelling_in_the_time_field_gives_the_same_event_time() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let input = "at\n2013-01-05T10:00:00Z\n2013-01-05T15:30:00+05:30\n2013-01-05 10:00:00\n\
        1357380000\n1357380000000\n";
    // A time without an offset is UTC wherever the command runs.
    let produce = topic.command("produce", "--format csv --time-field at").env("TZ", "EST5");
    produce.stdin(input).run().success();
    assert_eq!(topic.column("event_time"), json!(vec![TEN_O_CLOCK; 5]));
}

#[test]
fn without_a_time_field_the_event_time_is_now() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let before = now();
    topic.produce("", "x\n").success();
    let during = before..=now();
    assert!(during.contains(&topic.records()[0]["event_time"].as_u64().unwrap()));
}

#[test]
fn headers_are_added_in_order_after_those_of_the_input() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let input =
        "{\"value\":\"1\",\"headers\":[{\"key\":\"own\",\"value\":\"x\"}]}\n{\"value\":\"2\"}";
    topic.produce("--format records -H h=a=b -H h=", input).success();
    let [own, first, second] = [("own", "x"), ("h", "a=b"), ("h", "")]
        .map(|(key, value)| json!({"key": key, "value": value}));
    assert_eq!(topic.column("headers"), json!([[own, first, second], [first, second]]));
}

#[test]
fn an_empty_value_is_a_tombstone_only_when_asked() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1 --compact");
    topic.produce("-K :", "a:\n").success();
    topic.produce("-K : -Z", "b:\nc:1\n").success();
    topic.produce("-K : -Z --format jsonl", "d:\n").success();
    assert_eq!(topic.column("value"), json!(["", null, "1", null]));
}

#[test]
fn every_codec_stores_the_same_records_in_fewer_bytes() {
    let broker = Broker::start();
    let input = format!("{}\n", "the same words again ".repeat(50)).repeat(200);
    let bytes_with = |codec: &str| {
        let topic = Topic::create(&broker, codec, "-p 1");
        topic.produce(&format!("-z {codec}"), &input).success();
        assert!(topic.command("consume", "-e").run().success() == input, "{codec}");
        topic.command("topic describe", "--json").run().json()["partitions"][0]["bytes"].as_u64()
    };
    let plain = bytes_with("none").unwrap();
    for codec in ["lz4", "zstd", "snappy", "gzip"] {
        assert!(bytes_with(codec).unwrap() < plain / 2, "{codec}");
    }
}

#[test]
fn acknowledged_records_survive_a_kill_straight_after_the_exit() {
    let mut broker = Broker::start();
    for acks in ["0", "1", "all"] {
        Topic::create(&broker, acks, "-p 1").produce(&format!("--acks {acks}"), FLIGHTS).success();
        broker.restart();
        assert!(broker.run(&["consume", acks, "-e"]).success() == FLIGHTS, "--acks {acks}");
    }
}
