//! `tidelog txn`, `produce --atomic`, and what an open transaction does to other commands.

use super::*;
use crate::harness::Running;

fn broker_with(topic: &str) -> Broker {
    let broker = Broker::start();
    broker.ok(&format!("topic create {topic} -p 1"));
    broker
}

/// A `produce --atomic` with the id `loader`, which has stored one record and waits for more.
fn loading(broker: &Broker) -> Running {
    let mut loader =
        broker.sh("produce t --format records --atomic --txn-id loader --txn-timeout 15m").spawn();
    loader.write("{\"key\": \"k\", \"value\": \"open\"}\n");
    eventually("it has written", || broker.ok("consume t -e --uncommitted").ends_with("open\n"));
    loader
}

/// Asserts that nothing of a transaction counts, and that it holds no reader back.
#[track_caller]
fn assert_aborted(broker: &Broker) {
    broker.put_numbers("t", 0, 0..1);
    assert_eq!(broker.ok("consume t -e"), "0\n");
}

#[test]
fn an_atomic_produce_stores_its_whole_input_and_leaves_no_id() {
    let broker = broker_with("t");
    let output = broker.sh("produce t --atomic").stdin(lines(0..1000)).run();
    assert!(output.failure(0).contains("stored 1"), "{output:?}");
    assert_eq!(broker.ok("consume t -e"), lines(0..1000));
    assert_eq!(broker.json("txn list"), json!([]));
}

#[test]
fn a_bad_line_undoes_the_lines_before_it() {
    let broker = broker_with("t");
    let mut loader = loading(&broker);
    loader.write("not JSON\n");
    let said = loader.wait().failure(1);
    assert!(said.contains("line 2") && said.contains("stored nothing"), "{said}");
    assert_aborted(&broker);
}

#[test]
fn a_signal_undoes_an_atomic_produce() {
    for signal in [Signal::INT, Signal::TERM] {
        let broker = broker_with("t");
        assert!(loading(&broker).stop_with(signal).failure(1).contains("stored nothing"));
        assert_aborted(&broker);
    }
}

#[test]
fn a_second_run_with_the_id_undoes_what_a_killed_one_left() {
    let broker = broker_with("t");
    loading(&broker).stop_with(Signal::KILL);
    broker.sh("produce t --atomic --txn-id loader").stdin("again\n").run().success();
    assert_eq!(broker.ok("consume t -e"), "again\n");
}

#[test]
fn an_atomic_produce_that_times_out_says_so() {
    let broker = broker_with("t");
    let mut loader = broker.sh("produce t --atomic --txn-timeout 1ms").spawn();
    loader.write("slow\n");
    eventually("it has timed out", || {
        loader.has_exited() || broker.json("txn list")[0]["state"] == "aborted"
    });
    let said = loader.wait().failure(1);
    assert!(said.contains("open for over 1ms") && said.contains("stored nothing"), "{said}");
    assert_aborted(&broker);
}

#[test]
fn an_open_transaction_is_listed_described_and_aborted() {
    let broker = broker_with("t");
    let mut loader = loading(&broker);
    let listed = broker.json("txn list --open");
    assert_eq!([&listed[0]["id"], &listed[0]["state"]], ["loader", "open"]);
    assert_eq!(
        broker.json("txn describe loader")["partitions"],
        json!([{"topic": "t", "partition": 0}])
    );
    assert!(has_row(&broker.ok("txn describe loader"), "timeout 15m"));
    broker.fails("txn describe loadr", 1, "loader");

    assert!(broker.ok("txn abort loader").contains("which had 1 partition"));
    assert_eq!(broker.json("txn list --open"), json!([]));
    broker.fails("txn abort loader", 1, "no transaction open");
    assert!(loader.wait().failure(1).contains("aborted by an operator"));
    assert_aborted(&broker);
}

#[test]
fn reading_and_compacting_stop_at_an_open_transaction_which_describe_names() {
    let broker = broker_with("t --compact");
    let put = |value| broker.put("t", [json!({"key": "k", "value": value})]);
    ["old", "new"].into_iter().for_each(put);
    let mut loader = loading(&broker);
    put("behind");

    broker.ok("topic compact t");
    assert_eq!(broker.ok("consume t -e"), "new\n");
    assert_eq!(broker.ok("consume t -e --uncommitted"), "new\nopen\nbehind\n");
    assert!(has_row(&broker.ok("topic describe t"), "0 2 loader"));

    // Otherwise the cleaner could get to these records as soon as the transaction commits.
    broker.ok("topic alter t -c cleanup.policy=delete --yes");
    loader.wait().success();
    assert_eq!(broker.ok("consume t -e"), "new\nopen\nbehind\n");
    assert!(!broker.ok("topic describe t").contains("HELD BY"));
}

#[test]
fn the_status_names_the_oldest_open_transaction() {
    let broker = broker_with("t");
    assert_eq!(broker.json("status").get("oldest_transaction"), Some(&Value::Null));
    let _loader = loading(&broker);
    let oldest = &broker.json("status")["oldest_transaction"];
    assert!(oldest["id"] == "loader" && oldest["producer_id"].is_string(), "{oldest}");
    assert!(broker.ok("status").contains("\"loader\", which is open"));
}
