//! A broker that stalls, dies and loses its unsynced records.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use tidelog_client::{Client, ErrorKind, NewRecord, Offset, Retry};

use super::{
    TOPIC, all, deliver, drain, in_time, next, number, numbers, read, start, store, topic,
};
use crate::harness::{Broker, eventually_async};

/// Returns once the broker has stopped running.
fn freeze(broker: &mut Broker) {
    broker.process().signal(Signal::STOP);
    waitpid(Pid::from_raw(broker.process().pid() as i32), WaitOptions::UNTRACED).unwrap();
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

/// Restarts the broker as if nothing that `work` wrote had reached the disk.
async fn cut_power_after(broker: &mut Broker, client: &Client, work: impl Future<Output = ()>) {
    let saved = broker.folder().join("saved");
    freeze(broker);
    copy_folder(&broker.data_dir(), &saved);
    broker.process().signal(Signal::CONT);
    work.await;
    broker.kill();
    fs::remove_dir_all(broker.data_dir()).unwrap();
    fs::rename(saved, broker.data_dir()).unwrap();
    restart(broker, client).await;
}

async fn restart(broker: &mut Broker, client: &Client) {
    broker.restart();
    eventually_async("the client is back", async || client.admin().health().await.is_ok()).await;
}

#[tokio::test]
async fn without_idempotence_a_batch_in_flight_has_an_unknown_outcome_and_is_not_sent_again() {
    let (mut broker, client) = start(topic(1)).await;
    let producer = client.producer_builder().idempotent(false).build();
    deliver(&producer, "0").await.unwrap();

    freeze(&mut broker);
    let mut in_flight = producer.send(NewRecord::new(TOPIC).value("1")).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut in_flight).await.is_err());
    let behind = producer.send(NewRecord::new(TOPIC).value("2")).await.unwrap();
    broker.kill();
    assert_eq!(in_time(in_flight).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(in_time(behind).await.unwrap_err().retry(), Retry::Safe);
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);

    restart(&mut broker, &client).await;
    deliver(&producer, "4").await.unwrap();
    producer.flush().await.expect("a new epoch alone is no loss");
    let tally = producer.tally();
    assert_eq!((tally.stored, tally.unknown, tally.failed, tally.pending), (2, 1, 1, 0));
    assert_eq!(numbers(&read(&client, all()).await), [0, 4]);
}

#[tokio::test]
async fn a_stalled_broker_holds_senders_back_until_it_answers() {
    let (mut broker, client) = start(topic(1)).await;
    let producer = client.producer_builder().buffer_bytes(10_000).build();
    deliver(&producer, "0").await.unwrap();

    freeze(&mut broker);
    let record = NewRecord::new(TOPIC).value(&[0; 1000]);
    while tokio::time::timeout(Duration::from_millis(100), producer.send(record)).await.is_ok() {
        assert!(producer.tally().pending <= 10);
    }
    let accepted = producer.tally().pending;
    broker.process().signal(Signal::CONT);
    in_time(producer.send(record)).await.unwrap();
    in_time(producer.close()).await.unwrap();
    assert_eq!(read(&client, all()).await.len() as u64, accepted + 2);
}

#[tokio::test]
async fn a_flush_reports_acknowledged_records_that_a_power_cut_took() {
    let (mut broker, client) = start(topic(1).set("durability", "async")).await;
    let producer = client.producer();
    deliver(&producer, "0").await.unwrap();
    cut_power_after(&mut broker, &client, async {
        deliver(&producer, "1").await.unwrap();
        deliver(&producer, "2").await.unwrap();
    })
    .await;

    assert_eq!(deliver(&producer, "3").await, Ok(Offset(1)));
    let error = producer.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RecordsLost);
    assert!(error.to_string().contains("offsets 1 to 2"), "{error}");
    producer.close().await.unwrap();
}

#[tokio::test]
async fn a_consumer_is_pulled_back_to_the_records_that_replaced_lost_ones() {
    let (mut broker, client) = start(topic(1).set("durability", "async")).await;
    store(&client, 0, 0..1).await;
    let mut consumer = client.consumer().subscribe(TOPIC).build().await.unwrap();
    cut_power_after(&mut broker, &client, async {
        store(&client, 0, 1..3).await;
        while number(&next(&mut consumer).await.unwrap()) < 2 {}
    })
    .await;

    store(&client, 0, 10..15).await;
    let record = next(&mut consumer).await.unwrap();
    assert_eq!((record.offset(), number(&record)), (Offset(1), 10));
}

#[tokio::test]
async fn a_consumer_reads_each_record_once_through_crashes_and_clean_restarts() {
    let (mut broker, client) = start(topic(1)).await;
    for first in (0..1000).step_by(50) {
        store(&client, 0, first..first + 50).await;
    }
    let mut consumer =
        client.consumer().subscribe(all()).prefetch_bytes(2000).build().await.unwrap();
    let mut records = Vec::new();
    for is_clean in [false, true, false] {
        for _ in 0..270 {
            records.push(next(&mut consumer).await.unwrap());
        }
        if is_clean {
            // On a thread, so that the connections can answer the broker's goodbye.
            let stop = tokio::task::spawn_blocking(move || (broker.terminate(), broker).1);
            broker = stop.await.unwrap();
        }
        broker.restart();
    }
    records.extend(drain(&mut consumer).await);
    assert_eq!(numbers(&records), Vec::from_iter(0..1000));
}

#[tokio::test]
async fn a_long_outage_is_an_error_after_which_the_consumer_goes_on() {
    let (mut broker, client) = start(topic(1)).await;
    let builder = client.consumer().subscribe(TOPIC).reconnect_timeout(Duration::from_millis(50));
    let mut consumer = builder.build().await.unwrap();
    broker.kill();
    assert_eq!(next(&mut consumer).await.unwrap_err().kind(), ErrorKind::Unavailable);

    restart(&mut broker, &client).await;
    store(&client, 0, 7..8).await;
    assert_eq!(number(&next(&mut consumer).await.unwrap()), 7);
}
