//! Limits on sizes and counts, and the memory pools when they are tiny.

use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::{Builder, Producer};

use super::*;
use crate::harness::{CLOSED_AS_STUCK, TINY_POOLS};

/// Closes nobody, so that a deadlock cannot pass for progress.
const PATIENT: &str = "memory.patience=1h";

fn tiny(patience: &str) -> (Broker, Client) {
    start(&[&TINY_POOLS[..], &[patience]].concat())
}

fn large() -> Bytes {
    batch(&[&"x".repeat(300 << 10)])
}

#[test]
fn a_batch_is_limited_as_sent_and_once_decompressed() {
    let (_broker, mut client) =
        start(&["limits.batch_bytes=64KiB", "limits.decompressed_bytes=1MiB"]);
    let (topic, mut huge) = (client.create("t", 1, &[]), Builder::default());
    huge.push(Timestamp(0), None, Some(&vec![0; 1 << 20]), [].into_iter());
    let huge = huge.finish(Compression::Zstd, Producer::NONE);
    for (batch, words) in [(large(), "limits.batch_bytes"), (huge, "once decompressed")] {
        let refused = produced(client.ask(&topic.produce(0, batch)));
        assert_eq!(outcome(refused.error_code), Err(Code::MessageTooLarge));
        assert_says(&refused.error_message, words);
    }
}

#[test]
fn each_limit_on_a_count_has_its_code() {
    let limits = ["groups", "group_members", "transactional_ids", "producers"];
    let limits = limits.map(|name| format!("limits.{name}=1"));
    let (broker, mut client) = start(&limits.each_ref().map(String::as_str));
    let topic = client.create("t", 1, &[]);

    let _first = Classic::alone(&broker, join_group("g"));
    let second = join_group("g").with_group_instance_id(Some(text("second")));
    for request in [second, join_group("h")] {
        assert_eq!(outcome(client.ask(&request).error_code), Err(Code::GroupMaxSizeReached));
    }
    let refused = client.ask(&first_heartbeat("h", "member"));
    assert_eq!(outcome(refused.error_code), Err(Code::GroupMaxSizeReached));
    assert_says(&refused.error_message, "limits.groups");

    let too_long = client.ask(&init_producer_id("a").with_transaction_timeout_ms(900_001));
    assert_eq!(outcome(too_long.error_code), Err(Code::InvalidTransactionTimeout));
    Transactor::init(&mut client, "a");
    assert_eq!(outcome(client.ask(&init_producer_id("b")).error_code), Err(Code::PolicyViolation));

    let from = |id| batch_from(Producer { id, epoch: 0, sequence: 0 }, &["v"]);
    client.produce(&topic, from(1)).unwrap();
    let refused = produced(client.ask(&topic.produce(0, from(2))));
    assert_eq!(outcome(refused.error_code), Err(Code::PolicyViolation));
    assert_says(&refused.error_message, "limits.producers");
}

#[test]
fn a_connection_past_the_limit_is_closed() {
    let (broker, mut first) = start(&["limits.connections=1"]);
    first.ask(&metadata(&[]));
    Client::of(&broker).assert_closed();
    await_log(&broker, "limits.connections is 1");
}

#[test]
fn many_producers_and_consumers_all_finish() {
    let (broker, mut client) = tiny(PATIENT);
    let topic = client.create("t", 1, &[]);
    std::thread::scope(|scope| {
        for mut client in [(); 12].map(|()| Client::of(&broker)) {
            let topic = &topic;
            scope.spawn(move || {
                for sent in [(); 3]
                    .map(|()| client.send(&topic.produce(0, large())))
                    .map(|it| client.receive(it))
                {
                    // The batch is larger than the fetch asks for.
                    let offset = produced(sent).base_offset;
                    let reply = client.ask(&topic.fetch([(0, offset)]).with_max_bytes(1000));
                    assert_eq!(offsets_in(&fetched(reply)), [offset as u64]);
                }
            });
        }
    });
}

#[test]
fn a_request_may_be_larger_than_its_pool() {
    let (_broker, mut client) = tiny(PATIENT);
    let topic = client.create("t", 4, &[]);
    let data = (0..4).flat_map(|partition| topic.produce(partition, large()).topic_data);
    let reply = client.ask(&topic.produce(0, large()).with_topic_data(data.collect()));
    let codes = reply.responses.into_iter().map(|it| only(it.partition_responses).error_code);
    assert_eq!(Vec::from_iter(codes), [0; 4]);
}

/// Goes on writing and reading large records until a peer has been closed for the sake of `pool`.
fn outlast(broker: &Broker, client: &mut Client, topic: &Topic, pool: &str) {
    eventually("a stuck peer is closed", || {
        let offset = client.produce(topic, large()).unwrap();
        assert_eq!(offsets_in(&client.fetch(topic, offset)), [offset as u64]);
        broker.log().lines().any(|line| line.contains(CLOSED_AS_STUCK) && line.contains(pool))
    });
}

#[test]
fn half_a_request_is_closed_while_an_honest_client_goes_on() {
    let (broker, mut client) = tiny("memory.patience=3s");
    let (topic, mut half) = (client.create("t", 1, &[]), Client::of(&broker));
    half.write(&client::frame(1, 9, &topic.produce(0, large()))[..100]);
    outlast(&broker, &mut client, &topic, "memory.requests");
    half.assert_closed();
}

#[test]
fn a_stalled_reader_is_closed_while_an_honest_client_goes_on() {
    let (broker, mut client) = tiny("memory.patience=3s");
    let (topic, mut stalled) = (client.create("t", 1, &[]), Client::of(&broker));
    client.produce(&topic, large()).unwrap();
    // The replies are more than the sockets' buffers take.
    stalled.write(&client::frame(1, 12, &topic.fetch([(0, 0)])).repeat(200));
    outlast(&broker, &mut client, &topic, "memory.replies");
    await_log(&broker, &stalled.address().to_string());
}
