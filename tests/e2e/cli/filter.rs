//! `tidelog consume --filter`.

use super::*;

#[test]
fn it_picks_what_a_reader_of_everything_would() {
    let broker = Broker::start();
    let flights = concat!(env!("CARGO_MANIFEST_DIR"), "/../samples/flights.csv");
    broker.ok("topic create t -p 1");
    for codec in ["none", "zstd"] {
        broker
            .sh("produce t --key-field carrier -z")
            .arg(codec)
            .arg("--file")
            .arg(flights)
            .run()
            .success();
        broker.sh("produce t").stdin("no JSON\n{\"origin\":\"JFK\"}\n").run().success();
    }
    let mut expected = broker.sh("consume t -e --json").run().json_lines();
    expected.retain(|record| {
        let value: Value = record["value"].as_str().unwrap().parse().unwrap_or_default();
        value["origin"] == "JFK" && value["delay"].as_i64() > Some(3)
    });
    assert!(expected.len() > 4);
    let picked = broker
        .sh("consume t -e --json --filter")
        .arg(r#"value.origin == "JFK" && value.delay > 3"#)
        .run();
    assert_eq!(picked.json_lines(), expected);
    broker.fails("consume t --filter value.delay>>3", 1, "wrong at character 13");
}

#[test]
fn bookmarks_pass_what_is_skipped_but_nothing_after_the_last_record_asked_for() {
    let broker = broker_with_digits(1);
    assert_eq!(broker.ok("consume t -g g -n 1 --filter value%4==2"), "2\n");
    assert_eq!(broker.ok("consume t -g g -e --filter value%4==2"), "6\n");
    assert_eq!(broker.committed("g"), [10]);
    assert_eq!(broker.ok("consume t -o 3:6 --filter value%2==0"), "4\n");

    let follower = broker.sh("consume t -g g --filter false").spawn();
    broker.put_numbers("t", 0, 10..20);
    eventually("it has committed", || broker.committed("g") == [20]);
    assert_eq!(follower.stdout(), "");
}

#[test]
fn a_batch_that_grows_past_a_reply_comes_whole_and_once() {
    let broker = Broker::start();
    let line = |number| format!("{number:01000}\n");
    broker.ok("topic create t -p 1");
    broker.sh("produce t -z zstd").stdin(String::from_iter((0..8000).map(line))).run().success();
    let picked = broker.ok("consume t -e --filter int(text)%3!=0");
    assert!(picked == String::from_iter((0..8000).filter(|it| it % 3 != 0).map(line)));
}

const MISSING: &str = "warning: no record had the field value.after.id, which the filter names\n";

#[test]
fn a_path_that_no_record_has_is_named_in_a_warning() {
    let broker = broker_with_digits(2);
    broker.put("t", [json!({"partition": 0, "value": r#"{"payload": {"after": {"id": 7}}}"#})]);
    for flags in ["-e", "-e -g g", "-o 2:4"] {
        let output = broker.try_sh(&format!("consume t {flags} --filter value.after.id==7"));
        assert_eq!((&*output.success(), &*output.stderr), ("", MISSING), "{flags}");
    }
    let mut follower = broker.sh("consume t --filter value.after.id==7").spawn();
    eventually("a follower that has caught up warns", || follower.stderr() == MISSING);
    broker.put("t", [json!({"partition": 1, "value": r#"{"after": {"id": 7}}"#})]);
    eventually("it goes on", || follower.stdout().contains("after"));
    assert_eq!(follower.interrupt().stderr, MISSING);
}

#[test]
fn a_path_that_one_record_has_or_that_no_record_was_asked_for_gives_no_warning() {
    let broker = broker_with_digits(3);
    broker.put("t", [json!({"partition": 2, "value": r#"{"after": {"id": 8}}"#})]);
    for flags in ["-e", "-o end -e"] {
        let output = broker.try_sh(&format!("consume t {flags} --filter value.after.id==7"));
        assert_eq!((&*output.success(), &*output.stderr), ("", ""), "{flags}");
    }
}

#[test]
fn a_long_string_is_matched() {
    let broker = Broker::start();
    let long = format!("{}needle\n", "x".repeat(200_000));
    broker.ok("topic create t -p 1");
    broker.sh("produce t").stdin(format!("hay\n{long}")).run().success();
    assert!(broker.ok("consume t -g g -e --filter text.matches('ne+dle')") == long);
}
