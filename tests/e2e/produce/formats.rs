//! What one record is in each format, however the file was saved.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{FLIGHTS, TEN_O_CLOCK, Topic, assert_says};
use crate::harness::Broker;

const FLIGHT_FIELDS: &str = "--key-field tailnum --time-field scheduled";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn lines_keep_their_bytes_without_their_line_ends() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let output = topic.produce("", b"one\r\n\n two\t\ncaf\xe9\nlast");
    assert_eq!(output.success(), "");
    assert_eq!(output.stderr, "stored 5 records in topic \"t\"\n");
    assert_eq!(topic.command("consume", "-e").run().stdout, b"one\n\n two\t\ncaf\xe9\nlast\n");
}

#[test]
fn json_lines_are_unchanged_and_their_fields_are_found_by_dotted_paths() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let lines = [
        r#"{"user": {"id": "al"}, "meta": {"at": "2013-01-05T10:00:00Z"}, "price": 1.50}"#,
        r#"{"meta":{"at":1357380001},"user":{"id":7}}"#,
    ];
    let flags = "--key-field user.id --time-field meta.at";
    topic.produce_file("in.jsonl", flags, lines.join("\r\n\r\n")).success();
    assert_eq!(topic.column("value"), json!(lines));
    assert_eq!(topic.column("key"), json!(["al", "7"]));
    assert_eq!(topic.column("event_time"), json!([TEN_O_CLOCK, TEN_O_CLOCK + 1000]));
}

#[test]
fn a_csv_row_is_an_object_of_numbers_text_and_nulls() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    topic.produce("--format csv", "id,name,price,note\n007,\"Li, Bo\",12.50,\n").success();
    let object = r#"{"id":"007","name":"Li, Bo","price":12.50,"note":null}"#;
    assert_eq!(topic.column("value"), json!([object]));
}

#[test]
fn the_format_flag_beats_the_extension() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    topic.produce_file("in.csv", "--format lines", "a,b\n1,2\n").success();
    topic.produce_file("in.txt", "--format csv", "a,b\n1,2\n").success();
    assert_eq!(topic.column("value"), json!(["a,b", "1,2", r#"{"a":1,"b":2}"#]));
}

#[test]
fn gzip_is_unpacked_from_a_file_of_any_name_and_from_standard_input() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    topic.produce_file("in.csv.gz", "", gzip("a\n1\n")).success();
    topic.produce_file("in.log", "", gzip("two\n")).success();
    topic.produce("", gzip("three\n")).success();
    assert_eq!(topic.column("value"), json!([r#"{"a":1}"#, "two", "three"]));
}

#[test]
fn the_sample_gives_the_same_records_however_it_was_saved() {
    let broker = Broker::start();
    let load = |name: &str, bytes: &[u8]| {
        let topic = Topic::create(&broker, name, "-p 1");
        topic.produce_file("flights.csv", FLIGHT_FIELDS, bytes).success();
        topic.records()
    };
    let clean = load("clean", FLIGHTS.as_bytes());
    assert_eq!(clean.len(), 200);
    assert_eq!(clean[0]["key"], "N14228");
    assert_eq!(clean[0]["event_time"], 1_357_035_300_000_i64);

    let windows = format!("\u{feff}{}", FLIGHTS.replace('\n', "\r\n"));
    let unicode_text = windows.replace(',', "\t");
    let forms: [(&str, Vec<u8>); 7] = [
        ("gzip", gzip(FLIGHTS)),
        ("utf-16", unicode_text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("windows", windows.into()),
        ("semicolons", FLIGHTS.replace(',', ";").into()),
        ("title", format!("Flights, January 2013\n\n{}", FLIGHTS.replace(',', ";")).into()),
        ("blank-rows", FLIGHTS.replace('\n', "\n,,,,,,,\n\n").into()),
        ("typeset-minus", FLIGHTS.replace(",-", ",−").into()),
    ];
    for (name, bytes) in forms {
        assert!(load(name, &bytes) == clean, "{name}");
    }
}

#[test]
fn a_guess_is_announced_on_standard_error() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let output = topic.produce("--format csv", "Prices\nname,price\ntea,3\n");
    assert_eq!(output.success(), "");
    assert_says(&output.stderr, &["warning: line 1", "\"Prices\"", "stored 1 record"]);
}

#[test]
fn consuming_as_json_and_producing_as_records_copies_a_topic_exactly() {
    let broker = Broker::start();
    let [source, copy] = ["source", "copy"].map(|name| Topic::create(&broker, name, "-p 3"));
    let headers = json!([
        {"key": "h", "value": "1"},
        {"key": "h", "value": null},
        {"key": "", "value": null, "value_base64": "/w=="},
    ]);
    // One key in every partition, so that a copy which placed records by key would differ.
    let awkward = [
        json!({"partition": 0, "event_time": -5, "key": "k", "value": "two\r\nlines \0 é"}),
        json!({"partition": 1, "event_time": 0, "key": "k", "value": null}),
        json!({"partition": 1, "event_time": 7, "key": "", "value": "", "headers": headers}),
        json!({"partition": 2, "event_time": 9, "key": "k", "value_base64": "AP8="}),
        json!({"partition": 2, "event_time": 8, "key_base64": "/g==", "value": "v"}),
        json!({"partition": 2, "event_time": 8, "key": null, "value": null}),
    ];
    let input: String = awkward.iter().map(|record| format!("{record}\n")).collect();
    source.produce("--format records", input).success();
    let stored = source.records();
    assert_eq!(stored.len(), awkward.len());
    for (given, stored) in awkward.iter().zip(&stored) {
        for (field, value) in given.as_object().unwrap() {
            assert_eq!(&stored[field], value, "{field} of {given}");
        }
    }
    source.produce_file("flights.csv", FLIGHT_FIELDS, FLIGHTS).success();

    let dump = source.command("consume", "--json -e").run().success();
    copy.produce("--format records", dump).success();
    assert_eq!(copy.records().len(), 206);
    assert_eq!(copy.records(), source.records());
}

#[test]
fn a_copy_into_another_number_of_partitions_puts_each_key_where_producers_do() {
    let broker = Broker::start();
    let input: String = (0..60).map(|n| format!("key-{}:{n}\n", n % 20)).collect();
    let source = Topic::create(&broker, "source", "-p 3");
    source.produce("-K :", &input).success();
    let dump = source.command("consume", "--json -e").run().success();
    // The sort is stable, so it shows whether each key's records are still in order.
    let by_key = |topic: &Topic| {
        let fields = |it: &Value| ["key", "partition", "value"].map(|name| it[name].to_string());
        let mut records: Vec<_> = topic.records().iter().map(fields).collect();
        records.sort_by(|a, b| a[0].cmp(&b[0]));
        records
    };
    for partitions in [6, 1] {
        let [copy, direct] = ["copy", "direct"].map(|name| {
            Topic::create(&broker, &format!("{name}-{partitions}"), &format!("-p {partitions}"))
        });
        copy.produce("--format records", &dump).success();
        direct.produce("-K :", &input).success();
        assert_eq!(by_key(&copy).len(), 60);
        assert_eq!(by_key(&copy), by_key(&direct), "into {partitions}");
    }
}
