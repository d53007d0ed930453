//! Jobs of the library.

use std::time::Duration;

use serde_json::json;
use tidelog_client::stream::aggregate::{count, max};
use tidelog_client::stream::{Input, Job, Stream, Time, Undecodable, Window, Within};
use tidelog_client::{Client, ErrorKind, Offset, Position, Reset, Source};

use super::totals::{KEYS, Running, every_key_reaches};
use super::{broker_with, put, values};
use crate::cli::Shell;
use crate::harness::{Broker, assert_has, eventually_async};

const TEN: Duration = Duration::from_millis(10);

pub async fn connect(broker: &Broker) -> Client {
    Client::connect(broker.address().to_string()).await.unwrap()
}

pub fn all_of(topic: &str) -> Source {
    Source::topic(topic).until(Position::End)
}

/// Each record's key, and its value as a number.
pub fn events(job: &Job, source: impl Into<Source>) -> Stream<(String, i64)> {
    let input = Input::with(source, |record| {
        let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().into());
        Ok((text(record.key())?, text(record.value())?.parse()?))
    });
    job.read(input.time(Time::event(Duration::ZERO)))
}

#[tokio::test]
async fn steps_follow_one_another_alone_and_in_a_group() {
    let broker = broker_with("in other alone shared", 2);
    for partition in 0..2 {
        put(
            &broker,
            partition,
            &[("a", 1), ("b", 2), ("a", 3), ("b", 12), ("end", 100 + i64::from(partition))],
        );
        let record = |key, time| json!({"partition": partition, "key": key, "event_time": time, "value": "0"});
        broker.put("other", [record("a", 5), record("last", 100)]);
    }
    let client = connect(&broker).await;
    for (job, topic) in [(Job::new(), "alone"), (Job::new().group("g").shards(3), "shared")] {
        let [left, right] = ["in", "other"].map(|it| events(&job, all_of(it)).group_by_key());
        let pairs = left.left_join("pairs", right, Within::of(TEN)).rows.filter(|row| row.1 < 100);
        let by_key =
            pairs.group_by(|row| row.0.clone()).window("counts", Window::tumbling(TEN), count());
        let counts = by_key.closed.map(|it| ((), it.value as f64)).group_by_key();
        let busiest = counts.window("busiest", Window::tumbling(TEN), max(|it: &f64| *it));
        busiest.closed.map(|it| (it.start, it.value)).to_json(topic);
        let summary = job.run(&client).await.unwrap();
        assert_eq!((summary.records, summary.late, summary.written), (14, 0, 2));
        let mut found = values(&broker, topic);
        found.sort_by_key(|it| it[0].as_i64());
        assert_eq!(found, [json!([0, 8.0]), json!([10, 2.0])]);
    }
}

#[tokio::test]
async fn a_running_aggregate_is_written_back_as_a_table() {
    let broker = broker_with("in", 2);
    let client = connect(&broker).await;
    for expected in ["2\n", "4\n"] {
        (0..2).for_each(|partition| put(&broker, partition, &[("a", 1)]));
        let job = Job::new().group("g");
        events(&job, all_of("in")).group_by_key().aggregate("totals", count()).to_table("totals");
        job.run(&client).await.unwrap();
        assert_eq!(broker.ok("get totals a"), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn state_moves_to_a_second_copy_and_back() {
    let broker = broker_with("in", 4);
    let client = connect(&broker).await;
    let start = || {
        let job = Job::new().group("g").commit_interval(TEN);
        events(&job, "in").group_by_key().aggregate("totals", count()).to_table("totals");
        Running::start(job, &client)
    };
    let add_round = async |total| {
        (0..4).for_each(|partition| put(&broker, partition, &KEYS.map(|key| (key, 1))));
        every_key_reaches(&client, total).await;
    };
    let first = start();
    add_round(4).await;
    let second = start();
    eventually_async("both have shards", async || {
        let members = client.admin().describe_group("g").await.unwrap().members;
        members.len() == 2
            && members.iter().all(|it| it.partitions.iter().any(|it| it.topic != "in"))
    })
    .await;
    add_round(8).await;
    let second = second.stop().await;
    add_round(12).await;
    assert_eq!(first.stop().await.records + second.records, 96);
}

#[tokio::test]
async fn no_bookmark_passes_a_record_that_stops_the_job() {
    let broker = broker_with("in out", 1);
    broker.sh("produce in").stdin("1\nbad\n3\n").run().success();
    let client = connect(&broker).await;
    let run = |policy, refused: i64| {
        let job = Job::new().group("g");
        let (numbers, again) =
            job.read(Input::<i64>::json(all_of("in")).undecodable(policy)).fork();
        again.for_each(move |it| if it == refused { Err("no thanks".into()) } else { Ok(()) });
        numbers.to_json("out");
        job.run(&client)
    };
    let error = run(Undecodable::Stop, 0).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Undecodable);
    assert_has(error.to_string(), "offset 1 in partition 0");
    let error = run(Undecodable::Skip, 3).await.unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::JobFailed, "no thanks"));
    run(Undecodable::Skip, 0).await.unwrap();
    assert_eq!(values(&broker, "out"), [1, 3]);
}

#[tokio::test]
async fn records_that_expired_unread_fail_the_job_unless_it_resets() {
    let broker = broker_with("in out", 1);
    let client = connect(&broker).await;
    let (tell, told) = std::sync::mpsc::channel();
    let run = |policy| {
        let tell = tell.clone();
        let job = Job::new()
            .group("g")
            .reset(policy)
            .on_trouble(move |it| tell.send(it.to_string()).unwrap());
        events(&job, all_of("in")).map(|it| it.1).to_json("out");
        job.run(&client)
    };
    run(Reset::Fail).await.unwrap();
    put(&broker, 0, &[("a", 1), ("a", 2), ("a", 3)]);
    broker.ok("topic trim in --before 2 --yes");
    assert!(matches!(
        run(Reset::Fail).await.unwrap_err().kind(),
        ErrorKind::OffsetOutOfRange { .. }
    ));
    run(Reset::ToStart).await.unwrap();
    assert_eq!(values(&broker, "out"), [3]);
    assert_has(told.try_recv().unwrap(), "missed 2 offsets");
}

#[tokio::test]
async fn an_input_with_an_end_does_not_hold_back_one_without() {
    let broker = broker_with("in old out", 1);
    let record = |key| json!({"key": key, "event_time": 1, "value": "1"});
    broker.put("old", ["yes", "no", "yes"].map(record));
    put(&broker, 0, &[("a", 2), ("a", 50)]);
    let job = Job::new().group("g");
    let old = Input::<i64>::json(Source::topic("old").until(Offset(2))).filter("key == 'yes' ");
    let [old, new] =
        [old, Input::json("in")].map(|it| job.read(it.time(Time::event(Duration::ZERO))));
    let windows = old.merge(new).group_by(|_| ()).window("all", Window::tumbling(TEN), count());
    windows.closed.map(|it| it.value).to_json("out");
    let closes = eventually_async("a window closes", async || !values(&broker, "out").is_empty());
    job.run_until(&connect(&broker).await, closes).await.unwrap();
    assert_eq!(values(&broker, "out"), [2]);
}

#[tokio::test]
async fn a_tombstone_is_passed_over_unless_the_inputs_type_can_be_null() {
    let broker = broker_with("in plain optional", 1);
    broker.put(
        "in",
        [json!("1"), json!(null), json!("3")].map(|it| json!({"key": "a", "value": it})),
    );
    let (client, plain, optional) = (connect(&broker).await, Job::new(), Job::new());
    plain.read(Input::<u32>::json(all_of("in"))).to_json("plain");
    optional.read(Input::<Option<u32>>::json(all_of("in"))).map(|it| [it]).to_json("optional");
    assert_eq!(plain.run(&client).await.unwrap().tombstones, 1);
    assert_eq!(optional.run(&client).await.unwrap().tombstones, 0);
    assert_eq!(broker.ok("consume plain -e"), "1\n3\n");
    assert_eq!(broker.ok("consume optional -e"), "[1]\n[null]\n[3]\n");
}
