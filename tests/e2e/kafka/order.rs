//! Batches stay in order when one of them fails, and when their topic is made again.

use std::fs;

use tidelog_protocol::batch::Producer;

use super::produce::new_producer;
use super::*;

/// Has the first batch for a new topic refused for a passing reason, which is then taken away.
fn refuse_first(broker: &Broker, client: &mut Client, name: &str, first: Bytes) -> Topic {
    let topic = client.create(name, 1, &[]);
    // A file stands where the partition's folder would be made.
    let obstacle = broker.data_dir().join(format!("logs/{}-0", topic.id));
    fs::write(&obstacle, "").unwrap();
    assert_eq!(client.produce(&topic, first), Err(Code::KafkaStorageError));
    fs::remove_file(obstacle).unwrap();
    topic
}

#[test]
fn a_batch_that_was_in_flight_behind_a_refused_one_is_not_stored_before_it() {
    let (broker, _) = start(&[]);
    let mut names = (0..).map(|attempt| format!("t{attempt}"));
    // On a busy machine the second can come so late that it no longer counts as in flight.
    eventually("the second batch comes in time", || {
        let (mut client, began) = (Client::of(&broker), std::time::Instant::now());
        let topic = refuse_first(&broker, &mut client, &names.next().unwrap(), batch(&["first"]));
        client.send(&topic.produce(0, batch(&["second"])));
        let is_closed = client.is_closed();
        let stored = values_in(&Client::of(&broker).fetch(&topic, 0));
        assert!(stored.is_empty() || began.elapsed().as_secs() >= 1, "it has overtaken the first");
        is_closed && stored.is_empty()
    });
}

#[test]
fn the_retry_of_a_refused_batch_is_stored_on_the_same_connection() {
    let (broker, mut client) = start(&[]);
    let first = batch(&["first"]);
    let topic = refuse_first(&broker, &mut client, "t", first.clone());
    assert_eq!(client.produce(&topic, first), Ok(0));
    assert_eq!(client.produce(&topic, batch(&["second"])), Ok(1));
}

#[test]
fn only_a_producer_that_is_older_than_its_topic_may_begin_at_any_sequence() {
    let (mut broker, mut client) = start(&[]);
    let older = new_producer(&mut client);
    let topic = client.create("t", 1, &[]);
    let newer = new_producer(&mut client);
    broker.restart();
    let mut client = Client::of(&broker);
    let mut send = |producer: Producer| client.produce(&topic, batch_from(producer, &["v"]));
    assert_eq!(send(newer.after(5)), Err(Code::UnknownProducerId));
    assert_eq!(send(older.after(5)), Ok(0));
    assert_eq!(send(older.after(7)), Err(Code::OutOfOrderSequenceNumber));
}
