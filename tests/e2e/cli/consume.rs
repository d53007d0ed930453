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
    broker.ok("topic create t -p 1");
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
        (expected["offset"], expected["partition_count"]) = (json!(offset), json!(1));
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

#[test]
fn json_has_the_partition_count_of_each_records_topic_even_as_that_grows() {
    let broker = broker_with_digits(2);
    broker.ok("topic create u -p 1");
    broker.put_numbers("u", 0, 0..1);
    for line in ["consume t u -e -p 0", "consume t|u -r -g g -n 21"] {
        let records = broker.sh(line).arg("--json").run().json_lines();
        assert!(records.iter().any(|it| it["topic"] == "u"));
        for record in records {
            assert_eq!(record["partition_count"], if record["topic"] == "t" { 2 } else { 1 });
        }
    }
    let mut follower = broker.sh("consume u --json -n 2").spawn();
    eventually("the first record is printed", || follower.stdout().ends_with('\n'));
    broker.ok("topic alter u -p 3 --yes");
    broker.put_numbers("u", 2, 1..2);
    assert_eq!(column(&follower.wait().json_lines().into(), "partition_count"), [1, 3]);
}

/// A broker whose topic `t` has records with these event times in seconds, which are also their values.
fn broker_with_times(seconds: &[u64]) -> Broker {
    let broker = Broker::start();
    broker.ok("topic create t -p 1");
    broker.put(
        "t",
        seconds.iter().map(|it| json!({"event_time": it * 1000, "value": it.to_string()})),
    );
    broker
}

#[test]
fn a_range_of_event_times_has_exactly_its_records_however_they_are_ordered() {
    let broker = broker_with_times(&[1, 9, 4, 2, 6, 5, 3, 8]);
    for (flags, expected) in [
        ("-o @3000:@6000", "4 5 3 "),
        ("-o @5000 -e", "9 6 5 8 "),
        ("-o :@3000", "1 2 "),
        ("-o 2:@5000", "4 2 3 "),
        ("-o @4000:5", "9 4 6 "),
        ("-o @3000:@6000 -n 2 --filter value!=4", "5 3 "),
        ("-o @7000:@7000", ""),
    ] {
        assert_eq!(
            broker.ok(&format!("consume t {flags}")).replace('\n', " "),
            expected,
            "{flags}"
        );
    }
}

#[test]
fn a_record_dated_in_the_future_hides_none_of_an_earlier_hour() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let hour = now - 5400..now - 5340;
    let broker = broker_with_times(&Vec::from_iter([now + 1800].into_iter().chain(hour.clone())));
    assert_eq!(broker.ok("consume t -o @-2h:@-1h"), lines(hour));
}

#[test]
fn a_trim_or_a_seek_by_event_time_passes_no_record_of_that_time_or_later() {
    let broker = broker_with_times(&[1, 9, 2, 6]);
    broker.ok("group seek g t --to @5000");
    assert_eq!(broker.ok("consume t -g g -e"), "9\n2\n6\n");
    broker.ok("topic trim t --before @5000 --time event --yes");
    assert_eq!(broker.ok("consume t -e"), "9\n2\n6\n");
}
