//! `tidelog topic`.

use super::*;

fn records(broker: &Broker) -> Vec<u64> {
    column(&broker.json("topic describe t")["partitions"], "records")
}

fn policy_and_ttl(topic: &Value) -> [&str; 2] {
    ["cleanup.policy", "retention.ms"].map(|key| topic["settings"][key].as_str().unwrap())
}

#[test]
fn create_prints_the_settings_in_force() {
    let printed = Broker::start().ok("topic create t -p 3 -c segment.bytes=64MiB");
    for row in [
        "Partitions 3",
        "retention.ms 7d default",
        "retention.bytes none default",
        "durability sync default",
        "segment.bytes 64MiB topic",
    ] {
        assert!(has_row(&printed, row), "{row}:\n{printed}");
    }
}

#[test]
fn creating_twice_fails_unless_that_is_expected() {
    let broker = Broker::start();
    assert_eq!(broker.json("topic create t")["created"], true);
    broker.fails("topic create t", 1, "exists");
    let found = broker.json("topic create t -p 5 --if-not-exists");
    assert_eq!((&found["created"], &found["partition_count"]), (&json!(false), &json!(1)));
}

#[test]
fn a_bad_name_or_setting_makes_nothing() {
    let broker = Broker::start();
    broker.fails("topic create ../x", 1, "../x");
    broker.fails("topic create t -c retention.sm=1h", 1, "retention.ms");
    broker.fails("topic create t -c durability=maybe", 1, "async");
    assert_eq!(broker.json("topic list"), json!([]));
}

#[test]
fn compact_with_a_ttl_sets_both_policies() {
    let broker = Broker::start();
    assert_eq!(policy_and_ttl(&broker.json("topic create a --compact")), ["compact", "-1"]);
    let both = broker.json("topic create b --compact --ttl 1h");
    assert_eq!(policy_and_ttl(&both), ["compact,delete", "3600000"]);
    let listed = broker.ok("topic list");
    assert!(has_row(&listed, "a 1 none compact sync"), "{listed}");
    assert!(has_row(&listed, "b 1 1h compact,delete sync"), "{listed}");
}

#[test]
fn a_ttl_given_to_a_compacted_topic_takes_effect() {
    let broker = Broker::start();
    broker.ok("topic create t --compact");
    broker.put_numbers("t", 0, 0..10);
    let idle = broker.try_sh("topic alter t -c retention.ms=1h");
    assert!(idle.stderr.contains("has no effect"), "{}", idle.stderr);

    let altered = broker.json("topic alter t --ttl 50ms --yes");
    assert_eq!(policy_and_ttl(&altered), ["compact,delete", "50"]);
    eventually("the records expire", || broker.ok("consume t -e").is_empty());
}

#[test]
fn describe_tells_what_each_partition_holds() {
    let broker = broker_with_digits(2);
    broker.ok("topic trim t -p 1 --before 4 --yes");
    let topic = broker.json("topic describe t");
    assert_eq!((&topic["name"], &topic["records"]), (&json!("t"), &json!(16)));
    assert_eq!(topic["id"].as_str().unwrap().len(), 36);
    let partitions = &topic["partitions"];
    assert_eq!(column(partitions, "partition"), [0, 1]);
    assert_eq!(column(partitions, "start_offset"), [0, 4]);
    assert_eq!(column(partitions, "end_offset"), [10, 10]);
    assert!(column(partitions, "bytes").iter().all(|&bytes| bytes > 0));
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    let broker = Broker::start();
    broker.ok("topic create orders");
    for line in ["topic describe ordres", "consume ordres", "group seek g ordres --to end"] {
        broker.fails(line, 1, r#"topic "ordres" does not exist; did you mean "orders"?"#);
    }
}

#[test]
fn a_harmless_change_needs_no_confirmation() {
    let broker = broker_with_digits(1);
    let altered = broker.json("topic alter t -p 2 --ttl 1d -c durability=async");
    assert_eq!(altered["overridden"], json!(["durability", "retention.ms"]));
    let altered = broker.json("topic alter t --ttl none --unset durability");
    assert_eq!(policy_and_ttl(&altered), ["delete", "-1"]);
    assert_eq!(altered["settings"]["durability"], "sync");
    assert_eq!(records(&broker), [10, 0]);
}

#[test]
fn without_a_terminal_destroying_records_needs_yes() {
    let broker = broker_with_digits(2);
    for (line, cost) in [
        ("topic delete t", "20 records"),
        ("topic trim t --before 3", "6 records"),
        ("topic alter t --ttl 1ms", "20 records"),
    ] {
        let stderr = broker.sh(line).stdin("y\n").run().failure(1);
        assert!(stderr.contains(cost) && stderr.contains("--yes"), "{stderr}");
    }
    assert_eq!(records(&broker), [10, 10]);
    assert_eq!(broker.json("topic alter t --ttl 1ms --yes")["records_removed"], 20);
}

#[test]
fn more_partitions_on_a_compacted_topic_need_yes() {
    let broker = Broker::start();
    broker.ok("topic create t --compact");
    broker.put_numbers("t", 0, 0..10);
    broker.fails("topic alter t -p 2", 1, "10 records");
    assert_eq!(records(&broker), [10]);
    broker.ok("topic alter t -p 2 --yes");
    assert_eq!(records(&broker), [10, 0]);
}

#[test]
fn deleting_goes_on_past_a_missing_topic_and_then_fails() {
    let broker = broker_with_digits(1);
    broker.ok("topic create a");
    let output = broker.try_sh("topic delete a missing t t --yes --json");
    assert_eq!(output.failure(1).lines().count(), 1);
    let deleted: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(deleted, json!([{"name": "a", "records": 0}, {"name": "t", "records": 10}]));
    assert_eq!(broker.json("topic list"), json!([]));
}

#[test]
fn a_dry_run_of_a_trim_deletes_nothing() {
    let broker = broker_with_digits(2);
    let preview = broker.json("topic trim t --before -3 --dry-run --yes");
    assert_eq!(column(&preview["partitions"], "start_offset"), [7, 7]);
    assert_eq!((&preview["records"], &preview["dry_run"]), (&json!(14), &json!(true)));
    assert_eq!(records(&broker), [10, 10]);
}

#[test]
fn a_trim_goes_by_append_time_unless_told_otherwise() {
    let broker = broker_with_digits(1);
    assert_eq!(broker.json("topic trim t --before @4000")["records"], 0);
    assert_eq!(broker.json("topic trim t --before @4000 --time event --yes")["records"], 4);
    assert_eq!(broker.ok("consume t -e"), lines(4..10));
}

#[test]
fn compact_returns_when_each_key_has_one_value() {
    let broker = broker_with_digits(1);
    broker.fails("topic compact t", 1, "cleanup.policy");
    broker.put_numbers("t", 0, 0..10);
    broker.fails("topic alter t -c cleanup.policy=compact", 1, "compaction delete 10 records");
    assert_eq!(records(&broker), [20]);
    broker.ok("topic alter t -c cleanup.policy=compact --yes");
    assert_eq!(broker.json("topic compact t")["records_after"], 10);
    assert_eq!(broker.ok(r"consume t -e -f %o\n"), lines(10..20));
}

#[test]
fn compaction_asks_only_if_it_would_newly_remove_records() {
    let broker = broker_with_digits(2);
    broker.ok("topic alter t -c cleanup.policy=compact -c min.compaction.lag.ms=1h");
    broker.put_numbers("t", 1, 0..4);
    broker.ok("topic alter t -c min.compaction.lag.ms=2h");
    broker.fails("topic alter t --unset min.compaction.lag.ms", 1, "compaction delete 4 records");
}

#[test]
fn a_count_of_more_keys_than_fit_in_memory_says_what_it_left_out() {
    let broker = Broker::start_with(&["memory.compaction=1KiB"]);
    broker.ok("topic create t");
    broker.put_numbers("t", 0, 0..20);
    broker.put_numbers("t", 0, 0..20);
    let cost = "at least 16 records from topic \"t\", and any of 8 more";
    broker.fails("topic alter t -c cleanup.policy=compact", 1, cost);
}

#[test]
fn a_ttl_given_to_a_topic_that_keeps_everything_takes_effect() {
    let broker = Broker::start();
    broker.ok("topic create t -c cleanup.policy=none -c retention.ms=1h");
    assert!(has_row(&broker.ok("topic list"), "t 1 none none sync"));
    broker.fails("topic alter t -c cleanup.policy=delete", 1, "a TTL of 1h");
    assert_eq!(policy_and_ttl(&broker.json("topic alter t --ttl 1s")), ["delete", "1000"]);
}

#[test]
fn a_policy_does_not_bring_a_ttl_unasked() {
    let broker = Broker::start();
    broker.ok("topic create t --compact");
    broker.fails("topic alter t -c cleanup.policy=compact,delete", 1, "a TTL of 7d");
    let altered = broker.json("topic alter t -c cleanup.policy=compact,delete --ttl none");
    assert_eq!(policy_and_ttl(&altered), ["compact,delete", "-1"]);
}
