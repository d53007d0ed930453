use serde_json::Value;

use crate::harness::Broker;

fn bench(broker: &Broker, args: &str) -> crate::harness::Output {
    broker.run(&["bench"].into_iter().chain(args.split(' ')).collect::<Vec<_>>())
}

/// Checks that the figures of a run of `records` values of `size` agree, and returns its seconds.
#[track_caller]
fn check(report: &Value, records: f64, size: f64) -> f64 {
    let field = |name: &str| report[name].as_f64().unwrap_or_else(|| panic!("{name}: {report}"));
    assert_eq!(field("records"), records);
    assert_eq!((field("records_per_second") * field("seconds")).round(), records);
    assert_eq!((field("bytes_per_second") * field("seconds")).round(), records * size);
    assert!(["p50_us", "p99_us", "p999_us"].map(field).is_sorted(), "{report}");
    field("seconds")
}

fn partition(broker: &Broker, topic: &str) -> Value {
    broker.run(&["topic", "describe", topic, "--json"]).json()["partitions"][0].take()
}

#[test]
fn produce_makes_its_topic_and_stores_values_that_do_not_compress() {
    let broker = Broker::start();
    let output = bench(&broker, "produce trial --records 3000 --size 1KiB -z zstd --acks 0 --json");
    check(&output.json(), 3000.0, 1024.0);
    assert!(output.stderr.contains("created topic \"trial\""), "{}", output.stderr);
    let stored = partition(&broker, "trial");
    assert_eq!(stored["end_offset"], 3000);
    assert!(stored["bytes"].as_u64().unwrap() > 3000 * 1024);

    check(&bench(&broker, "consume trial --json").json(), 3000.0, 1024.0);
    let output = bench(&broker, "consume trial --records 10");
    assert!(output.success().contains("10 in "));
    assert_eq!(output.stderr, "");
}

#[test]
fn consume_fills_only_a_topic_that_it_made() {
    let broker = Broker::start();
    check(&bench(&broker, "consume trial --records 500 --size 7 --json").json(), 500.0, 7.0);
    assert!(bench(&broker, "consume trial --records 501").failure(1).contains("holds 500 records"));
    assert_eq!(partition(&broker, "trial")["end_offset"], 500);
}

#[test]
fn a_rate_is_kept_to_and_latency_counts_only_its_own_records() {
    let broker = Broker::start();
    broker.run(&["topic", "create", "trial", "-p", "3"]).success();
    for verb in ["produce", "latency", "latency", "consume"] {
        let report =
            bench(&broker, &format!("{verb} trial --records 101 --rate 500 --json")).json();
        assert!(check(&report, 101.0, 100.0) >= 0.2, "{verb}: {report}");
    }
}

#[test]
fn a_run_that_fails_prints_no_figure() {
    let broker = Broker::start();
    let output = bench(&broker, "produce trial --size 100MiB --json");
    assert!(output.failure(1).contains("0 of 1000000 records"), "{}", output.stderr);
    assert!(output.stdout.is_empty());
    for wrong in ["--records 0", "--rate 0", "--size 1GiB", "--acks 2", "-z rar"] {
        bench(&broker, &format!("produce trial {wrong}")).failure(2);
    }
}

#[test]
fn many_producers_share_the_records_and_many_consumers_each_read_them_all() {
    let broker = Broker::start();
    broker.run(&["topic", "create", "trial", "-p", "3"]).success();
    let produce = "produce trial --records 60 --producers 6 --one-at-a-time --json";
    check(&bench(&broker, produce).json(), 60.0, 100.0);
    assert_eq!(partition(&broker, "trial")["end_offset"], 20);
    check(&bench(&broker, "produce trial --records 2 --producers 5 --json").json(), 2.0, 100.0);
    check(&bench(&broker, "consume trial --consumers 4 --json").json(), 4.0 * 62.0, 100.0);
}

#[test]
fn keys_and_the_lines_of_a_file_come_round_again() {
    let (broker, file) = (Broker::start(), tempfile::NamedTempFile::new().unwrap());
    let produce =
        format!("produce trial --records 6 --keys 2 --values {} --json", file.path().display());
    assert!(bench(&broker, &produce).failure(1).contains("it is empty"));
    std::fs::write(&file, "a\r\nbb\nccc").unwrap();
    check(&bench(&broker, &produce).json(), 6.0, 2.0);
    broker.run(&["topic", "alter", "trial", "-c", "cleanup.policy=compact", "--yes"]).success();
    broker.run(&["topic", "compact", "trial"]).success();
    assert_eq!(broker.run(&["consume", "trial", "-e"]).success(), "bb\nccc\n");
}
