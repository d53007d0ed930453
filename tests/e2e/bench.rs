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
