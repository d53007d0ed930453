//! `tidelog get`. The simulation holds look-ups against the log through crashes and power cuts.

use std::fs;
use std::path::PathBuf;

use super::*;

fn put(broker: &Broker, partition: u32, key: &str, value: Option<&str>) {
    broker.put("t", [json!({ "partition": partition, "key": key, "value": value })]);
}

fn index_files(broker: &Broker) -> Vec<PathBuf> {
    let inside = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
    let files = inside(broker.data_dir().join("keys")).flat_map(inside);
    files.filter(|it| it.extension().is_some_and(|it| it == "keys")).collect()
}

/// Stores keys that are numbers in partition 0, and waits until the index has them.
fn fill(broker: &Broker, numbers: Range<u64>) {
    broker.put_numbers("t", 0, numbers);
    let end = broker.json("topic describe t")["partitions"][0]["end_offset"].as_u64().unwrap();
    let end_of =
        |path: &PathBuf| path.file_stem()?.to_str()?.split_once('-')?.1.parse::<u64>().ok();
    eventually("they are indexed", || {
        index_files(broker).iter().any(|it| end_of(it) > Some(end - 1000))
    });
}

#[test]
fn the_latest_append_wins_in_any_partition_and_a_tombstone_is_no_value() {
    let broker = Broker::start();
    broker.ok("topic create t -p 3 --compact");
    broker.fails("get t k", 1, "key \"k\" has no value");
    for partition in [2, 0, 1, 0] {
        put(&broker, partition, "k", Some(&format!("in {partition}")));
        assert_eq!(broker.ok("get t k"), format!("in {partition}\n"));
    }
    broker.put("t", [json!({ "key": "", "value_base64": "/w==", "event_time": 7, "headers": [{ "key": "h", "value": "v" }] })]);
    let all = broker.sh("consume t -e --json --filter key==''").run().json_lines();
    assert_eq!(broker.run(&["get", "t", "", "--json"]).json_lines(), all);
    put(&broker, 2, "k", None);
    broker.fails("get t k", 1, "has no value");

    broker.ok("topic create plain");
    broker.fails("get plain k", 1, "is not compacted");
}

#[test]
fn only_what_is_committed_and_has_not_expired_counts() {
    let broker = Broker::start();
    broker.ok("topic create t -p 1 --compact");
    put(&broker, 0, "k", Some("old"));
    let mut open = broker.sh("produce t -k k --atomic --txn-id x").spawn();
    open.write("new\n");
    eventually("it is stored", || broker.ok("consume t -e --uncommitted") == "old\nnew\n");
    assert_eq!(broker.ok("get t k"), "old\n");
    broker.ok("txn abort x");
    fill(&broker, 0..3000);
    assert_eq!(broker.ok("get t k"), "old\n");
    broker.sh("produce t -k k --atomic").stdin("newer\n").run().success();
    assert_eq!(broker.ok("get t k"), "newer\n");

    broker.ok("topic alter t --ttl 1s --yes");
    eventually("it has expired", || !broker.try_sh("get t k").status.success());
    broker.fails("get t 7", 1, "has no value");
    eventually("the index has gone too", || index_files(&broker).is_empty());
}

#[test]
fn the_index_changes_no_answer_whatever_becomes_of_it() {
    let mut broker = Broker::start();
    broker.ok("topic create t -p 1 --compact");
    fill(&broker, 0..6000);
    put(&broker, 0, "1", None);
    fill(&broker, 3000..9000);
    let check = |broker: &Broker| {
        let found = ["0", "3000", "8999"].map(|key| broker.ok(&format!("get t {key} -f %o:%v")));
        assert_eq!(found, ["0:0", "6001:3000", "12000:8999"]);
        ["1", "9000"]
            .iter()
            .for_each(|key| broker.fails(&format!("get t {key}"), 1, "has no value"));
    };
    check(&broker);
    broker.ok("topic compact t");
    check(&broker);
    broker.kill();
    broker.restart();
    check(&broker);

    for damage in [|path| drop(fs::write(path, [0; 1 << 16])), |path| drop(fs::remove_file(path))]
        as [fn(PathBuf); 2]
    {
        eventually("there is an index", || !index_files(&broker).is_empty());
        index_files(&broker).into_iter().for_each(damage);
        check(&broker);
    }
    eventually("it is made again", || !index_files(&broker).is_empty());
    broker.ok("topic delete t --yes");
    eventually("it goes with its topic", || index_files(&broker).is_empty());
}

#[test]
fn a_look_up_reads_little_of_a_large_topic() {
    let mut broker = Broker::start();
    let pid = broker.process().pid();
    broker.ok("topic create t -p 1 --compact -c durability=async");
    broker.ok("bench produce t --records 50000 --keys 50000 --batch-bytes 16KiB");
    fill(&broker, 0..3000);
    let bytes_read = || {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        io.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    // A chore may read meanwhile.
    eventually("twenty read less than half of it", || {
        let before = bytes_read();
        broker.ok("bench get t --keys 50000 --records 20");
        bytes_read() - before < 2_500_000
    });
}
