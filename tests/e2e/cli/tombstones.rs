//! A reader of a compacted topic who was away while a tombstone came and went.

use super::*;

/// Group `mirror` has read key `a`, whose tombstone has since been purged.
fn broker_with_purged_tombstone() -> Broker {
    let broker = Broker::start();
    broker.ok("topic create t -p 1 --compact -c delete.retention.ms=0");
    broker.put("t", [json!({"key": "a", "value": "old"})]);
    assert_eq!(broker.ok("consume t -g mirror -e"), "old\n");
    broker.put("t", [json!({"key": "a", "value": null})]);
    broker.put("t", [json!({"key": "b", "value": "kept"})]);
    (0..2).for_each(|_| _ = broker.ok("topic compact t"));
    broker
}

#[test]
fn a_group_that_missed_a_tombstone_is_warned_once_and_a_new_reader_is_not() {
    let broker = broker_with_purged_tombstone();
    let warnings = |line: &str, expected: &str| {
        let output = broker.try_sh(line);
        let count = output.stderr.matches("missed deletions").count();
        assert_eq!(output.success(), expected);
        count
    };
    assert_eq!(warnings("consume t -g mirror -e", "kept\n"), 1);
    assert_eq!(warnings("consume t -g mirror -e", ""), 0);
    assert_eq!(warnings("consume t -g new -e", "kept\n"), 0);
    assert_eq!(warnings("consume t -o 1 -e", "kept\n"), 1);
}

#[tokio::test]
async fn the_rust_consumer_yields_an_error_for_a_missed_tombstone_and_can_go_on() {
    let broker = broker_with_purged_tombstone();
    let client = tidelog_client::Client::connect(broker.address().to_string()).await.unwrap();
    let consumer = client.consumer().subscribe("t").group("mirror");
    let mut consumer =
        consumer.commits(tidelog_client::Commits::BeforeYielding).build().await.unwrap();
    let error = consumer.next().await.unwrap().unwrap_err();
    assert_eq!(error.kind(), tidelog_client::ErrorKind::TombstonesMissed, "{error}");
    assert_eq!(consumer.next().await.unwrap().unwrap().value(), Some(&b"kept"[..]));
    assert_eq!(broker.committed("mirror"), [3], "it is committed before it is yielded");
}
