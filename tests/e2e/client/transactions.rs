//! A transactional producer on its own: how its transactions end, and what it rides out.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tidelog_client::{ErrorKind, Isolation, Transaction, TransactionState, TransactionalProducer};

use super::proxy::Proxy;
use super::*;
use crate::harness::eventually_async;

pub const ID: &str = "teller";

/// No test passes by waiting for its timeout.
pub async fn teller(client: &Client) -> TransactionalProducer {
    let builder = client.producer_builder().transaction_timeout(Duration::from_secs(900));
    builder.transactional(ID).await.unwrap()
}

/// Stores a number in partition 0.
pub async fn write(transaction: &Transaction<'_>, number: u64) -> Result<()> {
    transaction.send(NewRecord::new(TOPIC).partition(0).value(&number.to_string())).await?;
    in_time(transaction.flush()).await
}

async fn opened(producer: &mut TransactionalProducer, number: u64) -> Transaction<'_> {
    let transaction = in_time(producer.begin()).await.unwrap();
    write(&transaction, number).await.unwrap();
    transaction
}

async fn committed(client: &Client) -> Vec<u64> {
    numbers(&read(client, all()).await)
}

async fn reaches(client: &Client, state: TransactionState) {
    let is_there = async || client.admin().describe_transaction(ID).await.unwrap().state == state;
    eventually_async(&format!("the transaction is {state:?}"), is_there).await;
}

#[tokio::test]
async fn a_commit_shows_every_partitions_records_and_wakes_a_waiting_reader() {
    let (_broker, client) = start(topic(2)).await;
    let mut reader = client.consumer().subscribe(TOPIC).build().await.unwrap();
    let mut producer = teller(&client).await;
    let transaction = opened(&mut producer, 1).await;
    transaction.send(NewRecord::new(TOPIC).partition(1).value("1")).await.unwrap().await.unwrap();
    assert_eq!(committed(&client).await, [0_u64; 0]);
    let eager = client.consumer().subscribe(all()).isolation(Isolation::Uncommitted);
    assert_eq!(numbers(&drain(&mut eager.build().await.unwrap()).await), [1, 1]);

    in_time(transaction.commit()).await.unwrap();
    let records = [next(&mut reader).await.unwrap(), next(&mut reader).await.unwrap()];
    assert_ne!(records[0].partition(), records[1].partition());
    producer.close().await.unwrap();
    assert_eq!(client.admin().list_transactions().await.unwrap(), []);
}

#[tokio::test]
async fn dropping_a_transaction_aborts_it_even_with_records_on_their_way() {
    let (_broker, client) = start(topic(1)).await;
    let mut producer = teller(&client).await;
    drop(opened(&mut producer, 99).await);
    reaches(&client, TransactionState::Aborted).await;
    for turns in 0..10 {
        let dropped = producer.begin().await.unwrap();
        cancel_after(turns, write(&dropped, 99)).await;
        drop(dropped);
        opened(&mut producer, turns.into()).await.commit().await.unwrap();
    }
    assert_eq!(committed(&client).await, Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_second_producer_with_the_id_aborts_and_fences_the_first() {
    let (_broker, client) = start(topic(1)).await;
    let mut zombie = teller(&client).await;
    let transaction = opened(&mut zombie, 1).await;
    let mut successor = teller(&client).await;
    let rival = opened(&mut successor, 2).await;
    assert_eq!(in_time(transaction.commit()).await.unwrap_err().kind(), ErrorKind::ProducerFenced);
    assert_eq!(zombie.begin().await.unwrap_err().kind(), ErrorKind::ProducerFenced);
    rival.commit().await.unwrap();
    assert_eq!(committed(&client).await, [2]);
}

#[tokio::test]
async fn a_transaction_that_times_out_costs_only_itself() {
    let (_broker, client) = start(topic(1)).await;
    let builder = client.producer_builder().transaction_timeout(Duration::from_millis(500));
    let mut producer = builder.transactional(ID).await.unwrap();
    let slow = producer.begin().await.unwrap();
    // On a busy machine even this write, or any below, can come too late.
    let _ = write(&slow, 1).await;
    reaches(&client, TransactionState::Aborted).await;
    assert_eq!(write(&slow, 2).await.unwrap_err().kind(), ErrorKind::TransactionAborted);
    assert_eq!(slow.commit().await.unwrap_err().kind(), ErrorKind::TransactionAborted);

    eventually_async("one commits in time", async || {
        let transaction = producer.begin().await.unwrap();
        write(&transaction, 3).await.is_ok() && transaction.commit().await.is_ok()
    })
    .await;
    assert_eq!(committed(&client).await, [3]);
}

#[tokio::test]
async fn a_transaction_goes_on_through_kills_of_the_broker() {
    let (mut broker, client) = start(topic(1)).await;
    let mut producer = teller(&client).await;
    let transaction = opened(&mut producer, 1).await;
    broker.restart();
    write(&transaction, 2).await.unwrap();
    broker.restart();
    assert_eq!(committed(&client).await, [0_u64; 0]);
    in_time(transaction.commit()).await.unwrap();
    assert_eq!(committed(&client).await, [1, 2]);
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_succeeds_once() {
    let (broker, client) = start(topic(1)).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let mut producer = teller(&proxied).await;
    let transaction = opened(&mut producer, 1).await;
    proxy.lose_replies();
    let reconnect = async {
        reaches(&client, TransactionState::Committed).await;
        proxy.cut();
        proxy.mend();
    };
    tokio::join!(in_time(transaction.commit()), reconnect).0.unwrap();
    opened(&mut producer, 2).await.commit().await.unwrap();
    assert_eq!(committed(&client).await, [1, 2]);
}

#[tokio::test]
async fn a_commit_that_is_never_answered_is_in_doubt_and_ends_the_producer() {
    let (broker, _) = start(topic(1)).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let builder = proxied.producer_builder().delivery_timeout(Duration::from_secs(5));
    let mut producer = builder.transactional(ID).await.unwrap();
    let transaction = opened(&mut producer, 1).await;
    proxy.lose_replies();
    assert_eq!(in_time(transaction.commit()).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn a_commit_goes_on_when_its_future_is_dropped() {
    let (_broker, client) = start(topic(1)).await;
    let mut producer = teller(&client).await;
    assert!(pin!(opened(&mut producer, 1).await.commit()).now_or_never().is_none());
    opened(&mut producer, 2).await.commit().await.unwrap();
    assert_eq!(committed(&client).await, [1, 2]);
}

#[tokio::test]
async fn a_refused_send_fails_the_commit() {
    let (_broker, client) = start(topic(1)).await;
    let mut producer = teller(&client).await;
    let transaction = opened(&mut producer, 1).await;
    let refusal = transaction.send(NewRecord::new("missing").value("2")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::TopicNotFound);
    assert_eq!(in_time(transaction.commit()).await.unwrap_err().kind(), refusal.kind());
    opened(&mut producer, 3).await.commit().await.unwrap();
    assert_eq!(committed(&client).await, [3]);
}

#[tokio::test]
async fn a_transaction_announces_the_partitions_that_the_last_one_filled_and_may_leave_them_empty()
{
    let (_broker, client) = start(topic(3)).await;
    let mut producer = client.producer_builder().batch_bytes(1).transactional(ID).await.unwrap();
    let transaction = producer.begin().await.unwrap();
    // With no pause between them, the second record finds the batch of the first.
    for _ in 0..2 {
        transaction.send(NewRecord::new(TOPIC).partition(2).value("1")).await.unwrap();
    }
    transaction.commit().await.unwrap();

    let transaction = opened(&mut producer, 2).await;
    let described = client.admin().describe_transaction(ID).await.unwrap();
    assert_eq!(described.partitions.iter().map(|it| it.partition).collect::<Vec<_>>(), [0, 2]);
    transaction.commit().await.unwrap();
    let mut numbers = committed(&client).await;
    numbers.sort();
    assert_eq!(numbers, [1, 1, 2]);
}
