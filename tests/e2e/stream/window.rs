//! `tidelog window` without a group.

use serde_json::{Value, json};

use super::{broker_with, count, counts, put, values};
use crate::cli::{Process, Shell, has_row};
use crate::harness::{Broker, assert_has, eventually};

const TENS: &str = "window in --tumbling 10ms --lateness 5ms --by key";

fn windows(broker: &Broker, line: &str) -> Vec<Value> {
    broker.sh(line).arg("-e").arg("--json").run().json_lines()
}

fn with_lines(lines: &str) -> Broker {
    let broker = broker_with("in side", 1);
    broker.sh("produce in").stdin(lines).run().success();
    broker
}

#[test]
fn each_shape_of_window_is_closed_by_the_end_of_the_read() {
    let broker = broker_with("in", 3);
    put(&broker, 0, &[("a", 1), ("b", 2), ("a", 12)]);
    put(&broker, 2, &[("a", 4)]);
    let of = |flags: &str| {
        counts(windows(&broker, &format!("window in --lateness 0s --by key {flags}")))
    };
    assert_eq!(
        of("--tumbling 10ms"),
        [count(0, 10, "a", 2), count(0, 10, "b", 1), count(10, 20, "a", 1)]
    );
    assert_eq!(
        of("--session 5ms"),
        [count(1, 4, "a", 2), count(2, 2, "b", 1), count(12, 12, "a", 1)]
    );
    assert_eq!(of("--count 2 --filter key=='a'"), [count(1, 4, "a", 2), count(12, 12, "a", 1)]);
    assert_eq!(
        of("--sliding 20ms --every 10ms -o @5"),
        [count(0, 20, "a", 1), count(10, 30, "a", 1)]
    );
    assert_eq!(broker.json("topic list").as_array().unwrap().len(), 1);
}

#[test]
fn late_records_are_counted_and_copied_whole() {
    let broker = broker_with("in late", 1);
    put(&broker, 0, &[("a", 1), ("a", 15)]);
    let late = json!({"key": "a", "value": "9", "event_time": 9, "headers": [{"key": "h", "value": null}]});
    broker.put("in", [late.clone()]);
    let output = broker.try_sh(&format!("{TENS} -e --json --late-to late"));
    assert_eq!(counts(output.json_lines()), [count(0, 10, "a", 1), count(10, 20, "a", 1)]);
    assert_eq!(output.stderr, "1 record was late, of 3 read\n");
    let copy = broker.json("consume late -e");
    late.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(copy[field], *value));
}

#[test]
fn figures_are_named_after_their_fields() {
    let broker = with_lines(
        r#"{"at":"2013-01-01T10:15:00Z","to":{"city":"Oslo"},"n":3,"who":"x"}
{"at":"2013-01-01 10:20","to":{"city":"Oslo"},"n":0.5,"who":"y"}
{"at":1357036200,"to":{"city":"Oslo"},"n":null,"who":"y"}
{"at":1357036200000,"n":7}"#,
    );
    let line = "window in --tumbling 1h --lateness 1m --time-field at --by to.city \
                --sum n --min n --max n --mean n --p50 n --p99 n --distinct who --top who --sum typo --sum n";
    let output = broker.sh(line).arg("-e").arg("--json").run();
    let oslo = json!({
        "start": 1357034400000_i64, "end": 1357038000000_i64, "key": "Oslo", "count": 3, "sum_n": 3.5, "sum_typo": 0,
        "min_n": 0.5, "max_n": 3, "mean_n": 1.75, "p50_n": 0.5, "p99_n": 3, "distinct_who": 2,
        "top_who": [{"value": "y", "count": 2}, {"value": "x", "count": 1}],
    });
    let found = output.json_lines();
    assert!(found.len() == 2 && found.contains(&oslo), "{found:?}");
    assert!(found.iter().any(|it| it["key"].is_null() && it["sum_n"] == 7));
    assert_has(&output.stderr, r#"no record had the field "typo""#);

    let table = broker.sh(line).arg("-e").run().success();
    assert!(table.starts_with("START "));
    assert!(
        has_row(
            &table,
            "2013-01-01T10:00:00Z 2013-01-01T11:00:00Z Oslo 3 3.5 0 0.5 3 1.75 0.5 3 2 y=2,x=1"
        ),
        "{table}"
    );
}

#[test]
fn keys_stay_text() {
    let broker = broker_with("in", 1);
    broker.put(
        "in",
        [json!({"key": "\u{1b}[2J\n", "value": ""}), json!({"key_base64": "/w==", "value": ""})],
    );
    let table = broker.ok("window in --count 1 --by key -e");
    assert!(
        table.contains(r"\x1b[2J\n") && table.contains(r"\xff") && table.lines().count() == 3,
        "{table}"
    );
    assert_eq!(windows(&broker, "window in --count 1 --by key")[1]["key_base64"], "/w==");
}

#[test]
fn a_bad_record_stops_it_is_skipped_or_is_copied() {
    let broker = with_lines("{\"n\":1}\noops\n{\"n\":\"two\"}\n{\"n\":4}\n");
    let line = "window in --count 9 --sum n";
    broker.fails(
        &format!("{line} -e"),
        1,
        r#"offset 1 in partition 0 of topic "in": its value "oops" is not JSON"#,
    );
    for flags in ["--skip-bad", "--bad-to side"] {
        let output = broker.try_sh(&format!("{line} -e --json {flags}"));
        assert_eq!(output.json()["sum_n"], 5);
        assert_has(&output.stderr, "2 records were bad");
    }
    let copies = broker.ok(r"consume side -e -f %v|%h\n");
    assert_has(&copies, "oops|tidelog.error");
    assert_has(&copies, r#""two" in the field "n" is text, not a number"#);
}

#[test]
fn wrong_flags_are_named() {
    let broker = broker_with("in", 1);
    for (flags, code, hint) in [
        ("--tumbling 1h", 2, "need --lateness"),
        ("--lateness 1s", 2, "--tumbling"),
        ("--tumbling 1h --session 1h", 2, "cannot be used with"),
        ("--tumbling 1h --every 1m", 2, "cannot be used with"),
        ("--sliding 1h --time append", 2, "--every"),
        ("--sliding 1m --every 1h --time append", 2, "would leave records out"),
        ("--tumbling 0s --time append", 2, "a millisecond or more"),
        ("--count 0", 2, "a record or more"),
        ("--count 1 --time append --time-field at", 2, "--time-field gives an event time"),
        ("--count 1 -g g", 2, "--to"),
        ("--count 1 --to in", 2, "would read what it writes"),
        ("--count 1 -g a/b --to out", 2, "named after its group"),
        ("--count 1 --to out", 1, r#"topic "out" does not exist"#),
    ] {
        broker.fails(&format!("window in -e {flags}"), code, hint);
    }
}

#[test]
fn following_it_prints_a_window_when_the_silent_partition_lets_go() {
    let broker = broker_with("in", 2);
    let mut command = broker.sh(&format!("{TENS} --json --idle 300ms")).spawn();
    put(&broker, 0, &[("a", 1), ("a", 15)]);
    eventually("the window is printed", || command.stdout().ends_with('\n'));
    let output = command.interrupt();
    assert_eq!(counts(output.json_lines()), [count(0, 10, "a", 1)]);
    assert_has(&output.stderr, "0 records were late, of 2 read");
}

#[test]
fn the_clock_closes_windows_of_append_and_processing_time() {
    let broker = with_lines("one\n");
    let start = |clock| broker.sh("window in --tumbling 100ms --json --time").arg(clock).spawn();
    for mut command in [start("append"), start("processing")] {
        eventually("the window is printed", || command.stdout().ends_with('\n'));
        assert_eq!(command.interrupt().json()["count"], 1);
    }
}

#[test]
fn early_results_are_marked() {
    let broker = broker_with("in out", 1);
    let _command = broker.sh(&format!("{TENS} --early 10ms --to out")).spawn();
    let has =
        |early| values(&broker, "out").iter().any(|it| it["start"] == 0 && it["early"] == early);
    put(&broker, 0, &[("a", 1)]);
    eventually("the open window is written", || has(true));
    assert!(!has(false));
    put(&broker, 0, &[("a", 15)]);
    eventually("the closed window is written", || has(false));
}

#[test]
fn windows_that_do_not_fit_in_memory_go_to_a_folder() {
    let broker = broker_with("in", 1);
    let keys = Vec::from_iter((0..30_000).map(|number| format!("{:040}", number % 15_000)));
    put(&broker, 0, &Vec::from_iter(keys.iter().map(|key| (&**key, 1))));
    let line = format!("{TENS} --max-entries 1000");
    broker.fails(&format!("{line} -e"), 1, "more than 1000 entries");

    let folder = broker.folder().join("state");
    let found = counts(windows(&broker, &format!("{line} --state-dir {}", folder.display())));
    assert_eq!(found, Vec::from_iter(keys[..15_000].iter().map(|key| count(0, 10, key, 2))));
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_replay_of_uneven_partitions_stays_within_the_limit() {
    let broker = broker_with("in", 2);
    let key = "k".repeat(2000);
    put(&broker, 0, &Vec::from_iter((0..8000).map(|number| (&*key, number * 10))));
    put(&broker, 1, &Vec::from_iter((0..8000).map(|number| (&*key, number / 100))));
    put(&broker, 1, &[(&key, 80_000)]);
    let found = counts(windows(&broker, &format!("{TENS} --max-entries 4000")));
    assert_eq!(found.len(), 8001);
}

#[test]
fn a_closed_pipe_ends_it_even_with_nothing_to_print() {
    let broker = broker_with("in", 1);
    let (process, reader) = Process::piped(broker.sh(TENS));
    drop(reader);
    process.ends_quietly();
}

#[test]
fn a_tombstone_takes_its_records_event_time_and_makes_no_record_late() {
    let broker = broker_with("in", 1);
    let at =
        |time: i64| json!({"key": "a", "event_time": 0, "value": json!({"ts": time}).to_string()});
    broker.put("in", [at(1), json!({"key": "a", "event_time": 95, "value": null}), at(2)]);
    assert_eq!(
        counts(windows(&broker, &format!("{TENS} --time-field ts --time-unit ms"))),
        [count(0, 10, "a", 2), count(90, 100, "a", 1)]
    );
}

#[test]
fn a_range_of_event_times_counts_exactly_its_records() {
    let broker = broker_with("in", 1);
    put(&broker, 0, &[("a", 95), ("a", 11), ("a", 9), ("a", 20), ("a", 12)]);
    assert_eq!(counts(windows(&broker, &format!("{TENS} -o @10:@20"))), [count(10, 20, "a", 2)]);
}

#[test]
fn a_filters_path_that_no_record_has_is_named() {
    let broker = with_lines("{\"n\":1}\n");
    let warnings = |flags: &str| {
        let output = broker.try_sh(&format!("window in --tumbling 1h --time append -e {flags}"));
        output.success();
        output.stderr.matches("no record had the field value.").count()
    };
    assert_eq!(warnings("--filter value.m==1"), 1);
    // The second run reads no record of the input, and so can say nothing about them.
    for _ in 0..2 {
        assert_eq!(warnings("--filter value.n==1 -g g --to side"), 0);
    }
}

#[test]
fn a_window_that_ends_further_ahead_than_its_topic_accepts_is_written_with_the_present_time() {
    let broker = with_lines("one\n");
    for (topic, limit) in [("strict", "3600000"), ("lax", "-1")] {
        broker.ok(&format!("topic create {topic} -c message.timestamp.after.max.ms={limit}"));
        broker.ok(&format!("window in --tumbling 36500d --time append -e --to {topic}"));
    }
    let time = |topic, field| broker.json(&format!("consume {topic} -e"))[field].as_i64().unwrap();
    assert!(
        (time("in", "event_time")..=time("strict", "append_time"))
            .contains(&time("strict", "event_time"))
    );
    assert_eq!(time("lax", "event_time"), 36_500 * 86_400_000 - 1);
}
