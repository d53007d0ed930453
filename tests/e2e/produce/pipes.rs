//! Input that stays open.

use serde_json::json;

use super::{Topic, assert_says};
use crate::harness::{Broker, eventually};

#[test]
fn records_are_sent_when_the_input_pauses() {
    let broker = Broker::start();
    for (format, first, rest, values) in [
        ("lines", "one\ntw", "o\n", ["one", "two"]),
        ("jsonl", "[1]\n[", "2]\n", ["[1]", "[2]"]),
        ("csv", "a;b\n1;2\n3;", "4\n", [r#"{"a":1,"b":2}"#, r#"{"a":3,"b":4}"#]),
        ("records", "{\"value\":\"1\"}\n{\"val", "ue\":\"2\"}\n", ["1", "2"]),
    ] {
        let topic = Topic::create(&broker, format, "-p 1");
        let mut produce = topic.command("produce", "--format").arg(format).spawn();
        produce.write(first);
        eventually("the whole line is stored", || topic.column("value") == json!(values[..1]));
        produce.write(rest);
        eventually("the second line is stored", || topic.column("value") == json!(values));
        produce.wait().success();
    }
}

#[test]
fn a_cell_that_contradicts_the_first_rows_names_its_line_and_the_flag() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let mut produce = topic.command("produce", "--format csv").spawn();
    produce.write("name,zip\nBob,90210\n");
    eventually("the first row is stored", || topic.records().len() == 1);
    produce.write("Ann,02134\n");
    assert_says(&produce.wait().failure(1), &["line 3: ", "--text \"zip\"", "stored 1 record"]);
}

#[test]
fn ctrl_c_ends_an_open_pipe_with_the_count_and_without_its_half_line() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let mut produce = topic.command("produce", "").spawn();
    produce.write("one\ntwo\nthr");
    eventually("both lines are stored", || topic.records().len() == 2);
    let output = produce.interrupt();
    output.success();
    assert_says(&output.stderr, &["interrupted", "stored 2 records"]);
    assert_eq!(topic.column("value"), json!(["one", "two"]));
}

#[test]
fn a_refusal_ends_the_command_while_its_input_is_silent() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let mut produce = topic.command("produce", "").spawn();
    produce.write("one\n");
    eventually("the line is stored", || topic.records().len() == 1);
    topic.command("topic delete", "--yes").run().success();
    produce.write("two\n");
    eventually("it exits with its input open", || produce.has_exited());
    assert_says(&produce.wait().failure(1), &["stored 1 record"]);
}
