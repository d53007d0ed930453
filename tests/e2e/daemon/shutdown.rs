//! SIGTERM and Ctrl-C drain, sync and exit 0.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use tempfile::TempDir;
use tidelog_proto::v1::log_client::LogClient;
use tidelog_proto::v1::{ProduceRequest, Record};

use crate::harness::{Broker, eventually, eventually_async, tidelog};

/// Produces until the broker goes away, and returns each acknowledged record as `OFFSET VALUE`.
async fn produce_until_stopped(
    url: String,
    topic: &str,
    id: u32,
    acks: &AtomicUsize,
) -> Vec<String> {
    let mut client = LogClient::connect(url).await.unwrap();
    let mut acknowledged = Vec::new();
    loop {
        let value = format!("{id}-{}", acknowledged.len());
        let records = vec![Record { value: Some(value.clone().into()), ..Record::default() }];
        let request = ProduceRequest { topic: topic.to_owned(), records, ..Default::default() };
        let Ok(reply) = client.produce(request).await else { return acknowledged };
        acknowledged.push(format!("{} {value}", reply.get_ref().appended[0].base_offset));
        acks.fetch_add(1, Ordering::Relaxed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_under_load_keeps_every_acknowledged_record() {
    let mut broker = Broker::start();
    let mut producers = Vec::new();
    for topic in ["sync", "async"] {
        broker.run(&["topic", "create", topic, "-c", &format!("durability={topic}")]).success();
        for id in 0..4 {
            let (url, acks) = (broker.url(), Arc::new(AtomicUsize::new(0)));
            let counter = acks.clone();
            let task = async move { produce_until_stopped(url, topic, id, &counter).await };
            producers.push((topic, tokio::spawn(task)));
            eventually_async("it is producing", async || acks.load(Ordering::Relaxed) >= 20).await;
        }
    }
    broker.terminate();

    let mut acknowledged = Vec::new();
    for (topic, producer) in producers {
        acknowledged.extend(producer.await.unwrap().iter().map(|line| format!("{topic} {line}")));
    }
    broker.restart();
    let stored = broker.run(&["consume", "sync", "async", "-e", "-f", r"%t %o %v\n"]).success();
    let stored: BTreeSet<&str> = stored.lines().collect();
    let lost: Vec<_> = acknowledged.iter().filter(|line| !stored.contains(line.as_str())).collect();
    assert!(lost.is_empty(), "lost {lost:?}");
}

#[test]
fn a_waiting_consumer_does_not_hold_up_the_stop() {
    // Longer than the harness waits, so the test fails if the timeout is what ends the drain.
    let mut broker = Broker::start_with(&["shutdown.timeout=1h"]);
    broker.run(&["topic", "create", "orders"]).success();
    broker.command(&["produce", "orders"]).stdin("one\n").run().success();
    let consumer = broker.command(&["consume", "orders"]).spawn();
    eventually("the consumer follows", || consumer.stdout() == "one\n");
    broker.terminate();
}

#[test]
fn a_silent_peer_holds_up_the_stop_only_until_the_timeout() {
    let mut broker = Broker::start_with(&["shutdown.timeout=200ms", "grpc.idle_timeout=1h"]);
    let mut peer = TcpStream::connect(broker.address()).unwrap();
    peer.write_all(b"PRI * HTTP/2.0\r\n").unwrap();
    broker.run(&["health"]).success();
    broker.terminate();
}

#[test]
fn repeated_signals_still_end_in_a_clean_stop() {
    let mut broker = Broker::start();
    broker.process().signal(Signal::INT);
    broker.process().signal(Signal::TERM);
    broker.process().interrupt().success();
}

#[test]
fn a_signal_during_start_up_ends_in_a_clean_stop() {
    // The broker cannot finish starting while its config file, a named pipe, is open for writing.
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("tidelog.toml");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut serve = tidelog(&["serve", "--config=tidelog.toml", "--grpc=localhost:0"])
        .current_dir(&folder)
        .spawn();

    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let config = eventually("the broker opens its config file", || {
        rustix::fs::open(&pipe, flags, Mode::empty()).ok()
    });
    serve.signal(Signal::TERM);
    drop(config);
    serve.wait().success();
}
