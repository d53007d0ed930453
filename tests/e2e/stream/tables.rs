//! Tables.

use serde_json::json;
use tidelog_client::stream::{Input, Job, Table};
use tidelog_client::{Client, ErrorKind};

use super::jobs::connect;
use super::{broker_with, values};
use crate::cli::Shell;
use crate::client::proxy::Proxy;
use crate::harness::{Broker, eventually_async};

fn with_table(flags: &str) -> Broker {
    let broker = broker_with("in out", 1);
    broker.ok(&format!("topic create t --compact {flags}"));
    broker
}

fn set(broker: &Broker, partition: u32, key: &str, value: Option<&str>) {
    broker.put("t", [json!({"partition": partition, "key": key, "value": value})]);
}

async fn open(client: &Client) -> Table<u64> {
    Table::json("t").open(client).await.unwrap()
}

fn rows(table: &Table<u64>) -> String {
    let mut rows = Vec::new();
    table.for_each(|key, value| rows.push(format!("{}={value}", key.escape_ascii()))).unwrap();
    rows.join(" ")
}

async fn until(table: &Table<u64>, expected: &str) {
    eventually_async(expected, async || rows(table) == expected).await;
}

#[tokio::test]
async fn it_is_complete_when_opened_and_the_latest_append_wins() {
    let broker = with_table("-p 2");
    for (partition, key, value) in
        [(0, "a", Some("1")), (1, "b", Some("2")), (1, "c", Some("3")), (1, "a", Some("4"))]
    {
        set(&broker, partition, key, value);
    }
    set(&broker, 0, "b", None);
    set(&broker, 0, "c", Some("5"));
    let table = open(&connect(&broker).await).await;
    assert_eq!(rows(&table), "a=4 c=5");
    assert_eq!((table.get("a").unwrap().as_deref(), table.get("b").unwrap()), (Some(&4), None));

    set(&broker, 0, "a", None);
    set(&broker, 1, "d", Some("6"));
    until(&table, "c=5 d=6").await;
    broker.ok("topic trim t -p 0 --before end --yes");
    until(&table, "d=6").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_rebuilt_when_a_tombstone_was_purged_while_it_was_away() {
    let broker = with_table("-p 1 -c delete.retention.ms=100");
    ["gone", "kept"].into_iter().for_each(|key| set(&broker, 0, key, Some("1")));
    let (proxy, client) = Proxy::start(&broker).await;
    let table = open(&client).await;
    proxy.cut();
    set(&broker, 0, "gone", None);
    set(&broker, 0, "new", Some("2"));
    eventually_async("the tombstone is purged", async || {
        broker.ok("topic compact t");
        broker.ok("consume t -e -f %k,") == "kept,new,"
    })
    .await;
    assert_eq!(rows(&table), "gone=1 kept=1");
    proxy.mend();
    until(&table, "kept=1 new=2").await;
}

#[tokio::test]
async fn what_it_cannot_hold_is_an_error_and_not_a_stale_value() {
    let broker = with_table("-p 1");
    let client = connect(&broker).await;
    let failure = async |table: tidelog_client::stream::TableBuilder<u64>| {
        table.open(&client).await.unwrap_err().kind()
    };
    set(&broker, 0, "a", Some("1"));
    assert_eq!(failure(Table::json("in")).await, ErrorKind::InvalidArgument);
    assert_eq!(failure(Table::json("t").max_bytes(100)).await, ErrorKind::LimitReached);

    let (strict, lenient) = (open(&client).await, Table::json("t").skip_undecodable(true));
    let lenient = lenient.open(&client).await.unwrap();
    set(&broker, 0, "a", Some("one"));
    let error = eventually_async("it fails", async || strict.get("a").err()).await;
    assert_eq!(error.kind(), ErrorKind::Undecodable);
    until(&lenient, "").await;
    set(&broker, 0, "a", Some("2"));
    eventually_async("it recovers", async || strict.get("a").is_ok()).await;
    assert_eq!(rows(&open(&client).await), "a=2");

    let fragile =
        Table::with("t", |it| if it.key() == Some(b"b") { panic!("as meant") } else { Ok(()) });
    let fragile = fragile.open(&client).await.unwrap();
    set(&broker, 0, "b", Some("1"));
    let error = eventually_async("it fails", async || fragile.get("a").err()).await;
    assert_eq!(error.kind(), ErrorKind::JobFailed);

    broker.ok("topic delete t --yes");
    let error = eventually_async("it fails", async || lenient.get("a").err()).await;
    assert_eq!(error.kind(), ErrorKind::TopicNotFound);
}

#[tokio::test]
async fn a_job_sees_the_table_change_while_it_runs() {
    let broker = with_table("-p 1");
    let client = connect(&broker).await;
    let (table, job) = (open(&client).await, Job::new().group("g"));
    let amounts = job.read(Input::<u64>::json("in")).join_table(&table, |_| "low");
    let broken = amounts.cross_table(&table, |(amount, low), name, limit| {
        (amount > limit).then(|| format!("{amount} > {}, low is {low:?}", name.escape_ascii()))
    });
    broken.to_json("out");
    let script = async {
        for (name, limit, expected, alerts) in
            [("high", "50", "high=50", 1), ("low", "5", "high=50 low=5", 3)]
        {
            set(&broker, 0, name, Some(limit));
            until(&table, expected).await;
            broker.sh("produce in").stdin("1\n99\n").run().success();
            eventually_async("the alerts come", async || values(&broker, "out").len() == alerts)
                .await;
        }
    };
    job.run_until(&client, script).await.unwrap();
    let expected =
        ["99 > high, low is None", "99 > high, low is Some(5)", "99 > low, low is Some(5)"];
    assert_eq!(values(&broker, "out"), expected);
}
