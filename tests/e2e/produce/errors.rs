//! An error names its line. A file then stores nothing, and a pipe exactly the records before it.

use serde_json::json;

use super::{Topic, assert_says};
use crate::harness::{Broker, eventually};

#[test]
fn bad_input_names_its_line_and_how_many_records_were_stored() {
    let broker = Broker::start();
    for (file, flags, input, cause) in [
        ("key.txt", "-K :", "a:1\nb:2\nc\nd:4\n", "has no \":\""),
        ("syntax.jsonl", "", "1\n2\n{oops\n4\n", "not one JSON value"),
        ("field.jsonl", "--key-field id", "{\"id\":1}\n{\"id\":2}\n{}\n{\"id\":4}\n", "no field"),
        ("shape.txt", "--format records", "{\"value\":\"\"}\n{\"value\":\"\"}\n{}\n", "\"value\""),
    ] {
        let topic = Topic::create(&broker, file, "-p 2");
        let message = topic.produce_file(file, flags, input).failure(1);
        assert_says(&message, &[&format!("{file}, line 3: "), cause, "stored 0 records"]);
        assert_eq!(topic.records().len(), 0, "{file}");
        let format = if file.ends_with("jsonl") { "--format jsonl" } else { "" };
        let message = topic.produce_piped(&format!("{flags} {format}"), input).failure(1);
        assert_says(&message, &["standard input, line 3: ", cause, "stored 2 records"]);
        assert_eq!(topic.records().len(), 2, "{file}");
    }
}

#[test]
fn an_error_deep_in_the_input_leaves_no_row_of_a_file_stored_and_every_earlier_one_of_a_pipe() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let rows: String = (0..30_000).map(|n| format!("{n},2013-01-05\n")).collect();
    let input = format!("Orders\n\nid,at\n{rows}0,01/05/2013\n1,2013-01-05\n");
    let flags = "--format csv --key-field id --time-field at";
    let message = topic.produce_file("in.csv", flags, &input).failure(1);
    assert_says(&message, &["line 30004: \"01/05/2013\"", "--date-order", "stored 0 records"]);
    let message = topic.produce_piped(flags, &input).failure(1);
    assert_says(&message, &["line 30004: \"01/05/2013\"", "--date-order"]);
    assert_says(&message.replace(',', ""), &["stored 30000 records"]);
    let keys: String = (0..30_000).map(|n| format!("{n}\n")).collect();
    assert!(topic.command("consume", "-e -f %k\\n").run().success() == keys);
}

#[test]
fn a_compacted_topic_refuses_a_record_without_a_key() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1 --compact");
    let message =
        topic.produce_piped("--format csv --key-field id", "id,n\na,1\n,2\nc,3\n").failure(1);
    assert_says(&message, &["line 3: topic \"t\" is compacted", "needs a key", "stored 1 record"]);
    assert_eq!(topic.column("key"), json!(["a"]));
}

#[test]
fn a_file_with_a_record_that_the_topic_cannot_take_stores_nothing() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1 --compact -c max.message.bytes=1KiB");
    let placed =
        |partition| format!("{}\n", json!({"partition": partition, "key": "k", "value": ""}));
    for (file, flags, input, cause) in [
        ("empty.csv", "--key-field id", "id,n\na,1\n,2\n".to_owned(), "needs a key"),
        ("missing.csv", "--key-field id", "id,n\n1,1\nNA,2\n".to_owned(), "needs a key"),
        ("large.csv", "-k k", format!("id\na\n{}\n", "x".repeat(2000)), "at most 1024"),
        ("dump", "--format records", [0, 0, 1].map(placed).concat(), "has no partition 1"),
    ] {
        let message = topic.produce_file(file, flags, input).failure(1);
        assert_says(&message, &["line 3: ", cause, "stored 0 records"]);
    }
    assert_eq!(topic.column("value"), json!([]));
}

#[test]
fn a_file_with_a_time_past_the_topics_limits_stores_nothing() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1 -c message.timestamp.before.max.ms=36500d");
    for (file, input, setting) in [
        ("ahead.csv", "at\n2013-01-05\n2913-01-05\n", "after.max.ms"),
        ("behind.csv", "at\n2013-01-05\n1813-01-05\n", "before.max.ms"),
        ("undecided.csv", "at\n01/05/2013\n01/05/2913\n25/01/2013\n", "after.max.ms"),
        ("ahead.jsonl", "\n{\"at\":\"2013-01-05\"}\n{\"at\":\"2913-01-05\"}\n", "after.max.ms"),
    ] {
        let message = topic.produce_file(file, "--time-field at", input).failure(1);
        assert_says(&message, &["line 3: ", setting, "stored 0 records"]);
    }
    assert_eq!(topic.column("value"), json!([]));

    let restamping = Topic::create(&broker, "u", "-p 1 -c message.timestamp.type=LogAppendTime");
    restamping.produce_file("ahead.csv", "--time-field at", "at\n2913-01-05\n").success();
    assert_eq!(restamping.records().len(), 1);
}

#[test]
fn a_record_over_the_topics_limit_stops_the_input_at_its_line() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1 -c max.message.bytes=1KiB");
    let message = topic.produce_piped("", format!("a\n{}\nb\n", "x".repeat(2000))).failure(1);
    assert_says(&message, &["line 2: ", "at most 1024", "stored 1 record"]);
    assert_eq!(topic.column("value"), json!(["a"]));
}

#[test]
fn a_record_over_the_brokers_limit_stops_the_input_at_its_line() {
    let broker = Broker::start_with(&["limits.batch_bytes=4KiB"]);
    let topic = Topic::create(&broker, "t", "-p 1");
    let message = topic.produce_piped("", format!("a\n{}\nb\n", "x".repeat(5000))).failure(1);
    assert_says(&message, &["line 2: ", "at most 4096", "stored 1 record"]);
    assert_eq!(topic.column("value"), json!(["a"]));
}

#[test]
fn a_missing_topic_or_partition_is_reported_before_any_input_comes() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "orders", "-p 2");
    for (args, cause) in [
        (&["produce", "ordres"][..], "topic \"ordres\" does not exist; did you mean \"orders\"?"),
        (&["produce", "orders", "-p", "2"], "has no partition 2"),
    ] {
        let mut produce = broker.command(args).spawn();
        eventually("it exits with its input open", || produce.has_exited());
        assert_says(&produce.wait().failure(1), &[cause]);
    }
    let message = topic.produce("--format records", r#"{"partition":2,"value":""}"#).failure(1);
    assert_says(&message, &["line 1: ", "has no partition 2", "stored 0 records"]);
}

#[test]
fn a_missing_file_or_a_folder_is_named() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let fail = |flags| topic.command("produce", flags).run().failure(1);
    assert_says(&fail("--file nowhere.csv"), &["cannot open nowhere.csv", "No such file"]);
    assert_says(&fail("--file data"), &["data is a folder"]);
}

#[test]
fn flags_that_cannot_be_obeyed_are_wrong_usage_and_store_nothing() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    for (flags, hint) in [
        ("-k a -K :", "cannot be used with"),
        ("--key-field id", "--format jsonl or --format csv"),
        ("-H nameless", "KEY=VALUE"),
        ("-z brotli", "zstd"),
        ("--acks 2", "all"),
    ] {
        assert_says(&topic.produce(flags, "a:b\n").failure(2), &[hint]);
    }
    assert_eq!(topic.column("value"), json!([]));
}

#[test]
fn a_spreadsheet_is_not_stored_as_lines_unless_that_is_asked_for() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    assert_says(&topic.produce_file("Book.XLSX", "", "PK\x03\x04").failure(2), &["save it as CSV"]);
    assert_eq!(topic.column("value"), json!([]));
    topic.produce_file("Book.XLSX", "--format lines", "PK\x03\x04").success();
}
