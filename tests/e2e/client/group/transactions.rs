//! Consumers whose bookmarks move with a transaction.

use std::time::Duration;

use tidelog_client::{Client, Commits, Consumer, ConsumerBuilder, ErrorKind, Offset};

use super::{BRIEF, Worker, bookmark, member, members};
use crate::client::proxy::Proxy;
use crate::client::transactions::{ID, teller, write};
use crate::client::{TOPIC, all, in_time, next, number, numbers, read, start, store, topic};
use crate::harness::eventually_async;

fn transactional(client: &Client) -> ConsumerBuilder {
    member(client).commits(Commits::InTransaction)
}

async fn take(consumer: &mut Consumer, count: usize) -> Vec<u64> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        numbers.push(number(&next(consumer).await.unwrap()));
    }
    numbers
}

#[tokio::test]
async fn a_commit_moves_the_bookmark_and_an_abort_rewinds_to_it() {
    for standalone in [false, true] {
        let (_broker, client) = start(topic(1)).await;
        store(&client, 0, 0..6).await;
        let mut producer = teller(&client).await;
        let mut consumer = transactional(&client).standalone(standalone).build().await.unwrap();
        for (expected, commits, stored) in
            [([0, 1], false, 0), ([0, 1], true, 2), ([2, 3], false, 2), ([2, 3], true, 4)]
        {
            assert_eq!(take(&mut consumer, 1).await, expected[..1]);
            let transaction = producer.begin_with(&consumer).await.unwrap();
            assert_eq!(take(&mut consumer, 1).await, expected[1..]);
            if commits {
                transaction.commit().await.unwrap()
            } else {
                drop(transaction)
            }
            assert_eq!(bookmark(&client, 0).await.unwrap_or(0), stored);
        }
        take(&mut consumer, 1).await;
        assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::InvalidArgument);
        consumer.close().await.unwrap();
        assert_eq!(bookmark(&client, 0).await, Some(4));
    }
}

#[tokio::test]
async fn a_consumer_that_commits_by_itself_cannot_join_a_transaction() {
    let (_broker, client) = start(topic(1)).await;
    let (mut producer, consumer) = (teller(&client).await, member(&client).build().await.unwrap());
    assert_eq!(
        producer.begin_with(&consumer).await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}

#[tokio::test]
async fn a_handover_waits_for_the_commit_of_what_was_read() {
    let (_broker, client) = start(topic(2)).await;
    store(&client, 0, 0..1).await;
    store(&client, 1, 1..2).await;
    let mut producer = teller(&client).await;
    let mut consumer = transactional(&client).build().await.unwrap();
    let transaction = producer.begin_with(&consumer).await.unwrap();
    take(&mut consumer, 2).await;

    let heir = Worker::start(member(&client)).await;
    let is_finishing = async || members(&client).await.iter().any(|it| !it.finishing.is_empty());
    tokio::select! {
        event = consumer.next() => panic!("there is nothing more to read: {event:?}"),
        () = eventually_async("a partition is revoked", is_finishing) => {}
    }
    assert_eq!(heir.partitions(), [0_u32; 0]);
    in_time(transaction.commit()).await.unwrap();
    let moved = tokio::select! {
        event = consumer.next() => panic!("there is nothing more to read: {event:?}"),
        held = heir.holds(1) => held[0],
    };
    store(&client, moved, 2..3).await;
    heir.reads(2).await;
    assert_eq!(heir.close().await, [2]);
}

#[tokio::test]
async fn losing_a_partition_aborts_the_transaction_that_read_from_it() {
    let (broker, client) = start(topic(1)).await;
    store(&client, 0, 0..1).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let mut producer = teller(&client).await;
    let mut consumer = transactional(&proxied).session_timeout(BRIEF).build().await.unwrap();
    take(&mut consumer, 1).await;
    let transaction = producer.begin_with(&consumer).await.unwrap();
    write(&transaction, 99).await.unwrap();
    proxy.cut();
    let heir = Worker::start(member(&client)).await;
    heir.reads(0).await;

    assert_eq!(
        in_time(transaction.commit()).await.unwrap_err().kind(),
        ErrorKind::TransactionAborted
    );
    store(&client, 0, 1..2).await;
    heir.reads(1).await;
    assert_eq!(numbers(&read(&client, all()).await), [0, 1]);
}

#[tokio::test]
async fn a_cancelled_begin_rewinds_the_consumer() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..4).await;
    let mut producer = teller(&client).await;
    let mut consumer = transactional(&client).build().await.unwrap();
    assert_eq!(take(&mut consumer, 2).await, [0, 1]);
    drop(producer.begin_with(&consumer));
    assert_eq!(take(&mut consumer, 2).await, [0, 1]);
}

#[tokio::test]
async fn a_seek_after_an_abort_is_not_undone() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..6).await;
    let mut producer = teller(&client).await;
    let mut consumer = transactional(&client).build().await.unwrap();
    take(&mut consumer, 2).await;
    producer.begin_with(&consumer).await.unwrap().abort().await.unwrap();
    consumer.seek(TOPIC, 0, Offset(4)).await.unwrap();
    assert_eq!(take(&mut consumer, 2).await, [4, 5]);
}

#[tokio::test]
async fn after_a_commit_in_doubt_the_consumer_says_so_once_and_ends() {
    let (broker, client) = start(topic(1)).await;
    store(&client, 0, 0..2).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let builder = proxied.producer_builder().delivery_timeout(Duration::from_secs(5));
    let mut producer = builder.transactional(ID).await.unwrap();
    let mut consumer = transactional(&client).build().await.unwrap();
    // It has read nothing, so the commit stores no bookmark, and the lost reply is the decision's.
    let transaction = producer.begin_with(&consumer).await.unwrap();
    write(&transaction, 9).await.unwrap();
    proxy.lose_replies();
    assert_eq!(in_time(transaction.commit()).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(next(&mut consumer).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert!(in_time(consumer.next()).await.is_none());
}
