//! `tidelog bench`, where it measures groups and idempotence.

use crate::harness::{Broker, Output, eventually};

fn bench(broker: &Broker, args: &str) -> Output {
    broker.run(&["bench"].into_iter().chain(args.split(' ')).collect::<Vec<_>>())
}

fn groups(broker: &Broker) -> Vec<serde_json::Value> {
    broker.run(&["group", "list", "--json"]).json().as_array().unwrap().clone()
}

#[test]
fn handover_times_moved_and_unmoved_partitions_and_leaves_no_group() {
    let broker = Broker::start();
    let report = bench(&broker, "handover trial --handovers 5 --rate 500 --json").json();
    assert_eq!(report["handovers"], 5);
    assert_eq!(report["close"]["samples"], 5);
    assert!(report["p50_us"].as_u64().unwrap() > 0, "{report}");
    assert!(report["unmoved_during"]["samples"].as_u64().unwrap() >= 10, "{report}");
    assert!(groups(&broker).is_empty());

    broker.run(&["topic", "create", "single", "-p", "1"]).success();
    assert!(bench(&broker, "handover single").failure(1).contains("has 1 partition"));
}

#[test]
fn groups_read_only_their_own_run_and_are_deleted() {
    let broker = Broker::start();
    bench(&broker, "produce trial --records 50 --no-idempotence").success();
    for topic in ["trial", "new", "new"] {
        let args = format!("groups {topic} --groups 3 --members 4 --records 101 --json");
        let report = bench(&broker, &args).json();
        assert_eq!([&report["records"], &report["members"]], [303, 12]);
    }
    assert!(groups(&broker).is_empty());

    let too_many = bench(&broker, "groups trial --groups 4000000000 --members 4000000000");
    assert!(too_many.failure(1).contains("open files"));
}

#[test]
fn held_members_stay_after_the_figures_are_printed() {
    let broker = Broker::start();
    let args = ["bench", "groups", "trial", "--groups=1", "--members=3", "--records=10", "--hold"];
    let mut running = broker.command(&args).spawn();
    eventually("the figures", || running.stdout().contains("stable after"));
    assert_eq!(groups(&broker)[0]["members"], 3);
    running.wait().success();
    assert!(groups(&broker).is_empty());
}

/// The run must leave `records` for committed readers, and no transactional id.
#[track_caller]
fn assert_committed(broker: &Broker, records: usize) {
    let read = broker.run(&["consume", "trial", "-e", "--json"]).success();
    assert_eq!(read.lines().count(), records);
    assert_eq!(broker.run(&["txn", "list", "--json"]).json(), serde_json::json!([]));
}

#[test]
fn produce_with_a_commit_interval_commits_every_record() {
    let broker = Broker::start();
    broker.run(&["topic", "create", "trial", "-p", "3"]).success();
    let output =
        bench(&broker, "produce trial --records 40 --rate 400 --commit-interval 1ms --json");
    assert_eq!(output.stderr, "", "markers are not taken for other producers' records");
    assert_eq!(output.json()["records"], 40);
    assert_committed(&broker, 40);
    bench(&broker, "produce trial --commit-interval 1s --no-idempotence").failure(2);
}

#[test]
fn commit_times_whole_transactions_and_their_commits_alone() {
    let broker = Broker::start();
    let report = bench(&broker, "commit trial --records 20 --size 10 --json").json();
    assert_eq!([&report["records"], &report["samples"]], [20, 20]);
    let micros = |field: &str| report[field].as_u64().unwrap();
    assert!((1..=micros("p50_us")).contains(&micros("commit_p50_us")), "{report}");
    assert!(micros("commit_p99_us") <= micros("p99_us"), "{report}");
    assert_committed(&broker, 20);
}
