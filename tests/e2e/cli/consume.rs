//! What `tidelog consume` reads, and how it prints it.

use std::io::{BufRead, BufReader};

use super::*;

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn every_form_of_position_picks_its_records() {
    let broker = broker_with_digits(1);
    for (flags, expected) in [
        ("-e", 0..10),
        ("-n 3", 0..3),
        ("-n 0", 0..0),
        ("-o end -e", 0..0),
        ("-o 7 -e", 7..10),
        ("-o -3 -e", 7..10),
        ("-o -99 -e", 0..10),
        ("-o 2:5", 2..5),
        ("-o 5:5", 0..0),
        ("-o 2:5 -e", 2..5),
        ("-o 8:99 -e", 8..10),
        ("-o -4:-1", 6..9),
        ("-o @3000:end", 3..10),
        ("-o @1970-01-01T00:00:03Z:@1970-01-01T00:00:06Z", 3..6),
        ("-o @-1h:end", 0..0),
        ("-o @-1h:end --time append", 0..10),
    ] {
        assert_eq!(broker.ok(&format!("consume t {flags}")), lines(expected), "{flags}");
    }
}

#[test]
fn it_reads_the_chosen_partitions_of_several_topics() {
    let broker = broker_with_digits(3);
    broker.ok("topic create u -p 3");
    broker.put_numbers("u", 2, 0..1);
    let printed = broker.ok(r"consume t u t -p 0,2 -o -1 -e -f %t/%p/%o\n");
    assert_eq!(sorted(&printed), ["t/0/9", "t/2/9", "u/2/0"]);
    broker.fails("consume t -p 3", 1, "partition 3");
}

#[test]
fn an_offset_past_one_partitions_end_fails_after_the_others_are_read() {
    let broker = broker_with_digits(2);
    broker.put_numbers("t", 1, 10..15);
    let output = broker.try_sh("consume t -o 12 -e");
    assert!(output.failure(1).contains("1 partition could not be read"));
    assert_eq!(output.stdout, lines(12..15).as_bytes());
}

#[test]
fn a_format_prints_each_field_and_adds_no_line_end() {
    let broker = Broker::start();
    broker.ok("topic create t");
    let headers = json!([{"key": "a", "value": "1"}, {"key": "b", "value": null}]);
    let full = json!({"event_time": 5, "key": "k", "value": "v", "headers": headers});
    broker.put("t", [full, json!({"event_time": 6, "value": null})]);
    assert_eq!(
        broker.ok(r"consume t -e -f %t,%p,%o,%k,%v,%d\t%h;"),
        "t,0,0,k,v,5\ta=1,b;t,0,1,,,6\t;"
    );
    let append_time = broker.json("consume t -n 1")["append_time"].to_string();
    assert_eq!(broker.ok("consume t -n 1 -f %a"), append_time);
}

#[test]
fn json_tells_text_bytes_empty_and_null_apart() {
    let broker = Broker::start();
    broker.ok("topic create t");
    let records = [
        json!({"key": "é\n", "value": "", "headers": [{"key": "h", "value": null}]}),
        json!({"key": null, "value": null, "headers": []}),
        json!({
            "key": null, "key_base64": "/w==", "value": null, "value_base64": "gAE=",
            "headers": [{"key": "h", "value": null, "value_base64": "/g=="}],
        }),
    ];
    broker.put("t", records.clone());
    let printed = broker.try_sh("consume t -e --json").json_lines();
    assert_eq!(printed.len(), records.len());
    for (offset, (printed, mut expected)) in printed.iter().zip(records).enumerate() {
        (expected["topic"], expected["partition"]) = (json!("t"), json!(0));
        expected["offset"] = json!(offset);
        for time in ["event_time", "append_time"] {
            expected[time] = json!(printed[time].as_i64().unwrap());
        }
        assert_eq!(printed, &expected);
    }
    assert_eq!(broker.try_sh("consume t -o 2:3").stdout, b"\x80\x01\n");
}

#[test]
fn following_prints_each_record_as_it_arrives_also_after_a_restart() {
    let mut broker = broker_with_digits(1);
    let mut following = broker.sh("consume t").spawn();
    eventually("the old records are printed", || following.stdout() == lines(0..10));
    broker.restart();
    broker.put_numbers("t", 0, 10..11);
    eventually("the new record is printed", || following.stdout() == lines(0..11));
    following.interrupt().success();
}

#[test]
fn a_range_waits_for_an_upper_bound_that_is_yet_to_come() {
    let broker = broker_with_digits(1);
    let mut waiting = broker.sh("consume t -o 8:12").spawn();
    eventually("the old records are printed", || waiting.stdout() == lines(8..10));
    broker.put_numbers("t", 0, 10..20);
    assert_eq!(waiting.wait().success(), lines(8..12));
}

#[test]
fn following_a_quiet_topic_ends_when_its_reader_does() {
    let broker = broker_with_digits(1);
    let (following, pipe) = Process::piped(broker.sh("consume t"));
    assert_eq!(BufReader::new(pipe).lines().take(10).count(), 10);
    following.ends_quietly();
}

#[test]
fn deleting_the_topic_ends_its_readers_with_an_error() {
    let broker = broker_with_digits(2);
    let mut following = broker.sh("consume t -g g").spawn();
    eventually("the records are printed", || following.stdout().lines().count() == 20);
    broker.ok("topic delete t --yes");
    assert!(following.wait().failure(1).contains(r#"topic "t""#));
}

#[test]
fn expired_offsets_are_counted_in_a_warning_and_reading_goes_on() {
    let broker = broker_with_digits(1);
    broker.ok("consume t -g g -n 2");
    broker.ok("topic trim t --before 7 --yes");
    for line in ["consume t -o 2 -e", "consume t -g g -e"] {
        let output = broker.try_sh(line);
        assert_eq!(output.success(), lines(7..10));
        assert!(output.stderr.starts_with("warning: missed 5 offsets"), "{}", output.stderr);
    }
    assert_eq!(broker.try_sh("consume t -g new -e").stderr, "");
}
