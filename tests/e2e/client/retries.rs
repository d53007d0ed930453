//! Producers and admin calls that wait for the broker, and what they say when they stop waiting.

use std::time::Duration;

use tidelog_client::{Client, ErrorKind, NewRecord, Offset, Retry};

use super::proxy::Proxy;
use super::{TOPIC, all, cancel_after, deliver, in_time, number, numbers, read, start, topic};
use crate::harness::{DEADLINE, eventually_async};

async fn end_reaches(client: &Client, offset: u64) {
    let end = async || client.admin().describe_topic(TOPIC).await.unwrap().partitions[0].end_offset;
    eventually_async("the records are stored", async || end().await >= Offset(offset)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_million_records_are_stored_once_each_and_in_order_through_five_kills() {
    const RECORDS: u64 = 1_000_000;
    const PARTITIONS: u64 = 3;
    let (mut broker, client) = start(topic(PARTITIONS as u32)).await;
    // Small batches in a small buffer keep several in flight whenever the broker dies.
    let producer = client.producer_builder().batch_bytes(16 << 10).buffer_bytes(512 << 10).build();
    let mut kills = 0;
    for number in 1..=RECORDS {
        let value = number.to_string();
        let record = NewRecord::new(TOPIC).partition((number % PARTITIONS) as u32).value(&value);
        producer.send(record).await.unwrap();
        if number % 170_000 == 0 {
            broker.restart();
            kills += 1;
        }
    }
    in_time(producer.flush()).await.unwrap();
    assert_eq!((kills, producer.tally().stored), (5, RECORDS));

    let mut consumer = client.consumer().subscribe(all()).build().await.unwrap();
    let (mut expected, mut count) = ([3, 1, 2], 0);
    in_time(async {
        while let Some(record) = consumer.next().await {
            let record = record.unwrap();
            let expected = &mut expected[record.partition() as usize];
            assert_eq!(number(&record), *expected);
            *expected += PARTITIONS;
            count += 1;
        }
    })
    .await;
    assert_eq!(count, RECORDS);
}

#[tokio::test]
async fn batches_whose_acknowledgements_were_lost_are_stored_once_and_told_their_offsets() {
    for restarts in [false, true] {
        let (mut broker, client) = start(topic(1)).await;
        let (proxy, proxied) = Proxy::start(&broker).await;
        let producer = proxied.producer_builder().batch_bytes(1).build();
        deliver(&producer, "0").await.unwrap();

        proxy.lose_replies();
        let mut deliveries = Vec::new();
        for number in 1..20 {
            let value = number.to_string();
            deliveries.push(producer.send(NewRecord::new(TOPIC).value(&value)).await.unwrap());
        }
        end_reaches(&client, 6).await;
        proxy.cut();
        if restarts {
            broker.restart();
        }
        proxy.mend();

        for (offset, delivery) in (1..).zip(deliveries) {
            assert_eq!(in_time(delivery).await.unwrap().offset, Offset(offset));
        }
        producer.close().await.unwrap();
        assert_eq!(numbers(&read(&client, all()).await), Vec::from_iter(0..20));
    }
}

#[tokio::test]
async fn a_batch_that_times_out_is_in_doubt_only_if_it_was_sent() {
    let (broker, client) = start(topic(1)).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let producer = proxied.producer_builder().delivery_timeout(Duration::from_secs(1)).build();
    // On a busy machine even a healthy broker can take longer than that.
    let get_through = async |value: &str| {
        eventually_async("one is stored", async || deliver(&producer, value).await.ok()).await
    };
    let first = get_through("0").await;

    proxy.lose_replies();
    assert_eq!(deliver(&producer, "1").await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    end_reaches(&client, first.0 + 2).await;
    proxy.cut();
    let error = deliver(&producer, "2").await.unwrap_err();
    assert_eq!((error.kind(), error.retry()), (ErrorKind::Unavailable, Retry::Safe));
    assert!(error.to_string().contains(proxied.address()), "{error}");

    proxy.mend();
    get_through("3").await;
    let mut stored = numbers(&read(&client, all().start_at(first)).await);
    stored.dedup_by(|a, b| (*a, *b) == (3, 3));
    assert_eq!(stored, [0, 1, 3]);
}

#[tokio::test]
async fn a_cancelled_send_has_not_taken_its_record() {
    let (_broker, client) = start(topic(1)).await;
    let producer = client.producer_builder().batch_bytes(100).buffer_bytes(500).build();
    let mut taken = Vec::new();
    for number in 0..300 {
        let value = number.to_string();
        let send = producer.send(NewRecord::new(TOPIC).value(&value));
        let outcome = match number % 50 {
            1 => Some(in_time(send).await),
            turns => cancel_after(turns as u32 % 3, send).await,
        };
        taken.extend(outcome.map(|delivery| (delivery.unwrap(), number).1));
    }
    in_time(producer.close()).await.unwrap();
    assert!(taken.len() < 300);
    assert_eq!(numbers(&read(&client, all()).await), taken);
}

#[tokio::test]
async fn an_admin_call_waits_for_a_broker_that_restarts_until_its_deadline() {
    let (mut broker, client) = start(topic(1)).await;
    broker.kill();
    let brief = client.with_timeout(Duration::from_millis(200)).admin();
    let error = in_time(brief.list_topics()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains(client.address()), "{error}");

    let admin = client.with_timeout(DEADLINE).admin();
    let mut creating = Box::pin(admin.create_topic("later"));
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut creating).await.is_err());
    broker.restart();
    assert!(creating.await.unwrap().created);
}

#[tokio::test]
async fn a_change_whose_answer_was_lost_is_not_made_again() {
    let (broker, client) = start(topic(1)).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    proxy.lose_replies();
    let deleting = tokio::spawn(async move { proxied.admin().delete_topic(TOPIC).await });
    let admin = client.admin();
    eventually_async("it is deleted", async || admin.list_topics().await.unwrap().is_empty()).await;
    admin.create_topic(TOPIC).await.unwrap();
    proxy.cut();
    proxy.mend();
    assert_eq!(in_time(deleting).await.unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    admin.topic(TOPIC).await.unwrap();
}
