//! How far the broker runs ahead of a consumer, and how partitions share that.

use futures_util::FutureExt;
use tidelog_client::{Client, ErrorKind, NewRecord};

use super::proxy::Proxy;
use super::{TOPIC, all, drain, in_time, next, number, numbers, read, start, store, topic};

/// Stores `count` numbers in a partition, each in a batch of its own of about `bytes`.
async fn fill(client: &Client, partition: u32, count: u64, bytes: usize) {
    let producer = client.producer_builder().batch_bytes(1).build();
    for number in 0..count {
        let value = format!("{number:bytes$}");
        producer.send(NewRecord::new(TOPIC).partition(partition).value(&value)).await.unwrap();
    }
    in_time(producer.close()).await.unwrap();
}

#[tokio::test]
async fn a_stalled_consumer_holds_only_its_window_while_another_reads_on() {
    let (broker, client) = start(topic(1).set("durability", "async")).await;
    fill(&client, 0, 400, 10_000).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let builder = proxied.consumer().subscribe(all()).prefetch_bytes(100_000);
    let mut stalled = builder.build().await.unwrap();
    next(&mut stalled).await.unwrap();

    assert_eq!(read(&client, all()).await.len(), 400);
    assert!(proxy.reply_bytes() < 150_000, "{} bytes were sent", proxy.reply_bytes());
    assert_eq!(numbers(&drain(&mut stalled).await), Vec::from_iter(1..400));
}

#[tokio::test]
async fn partitions_with_a_backlog_take_turns() {
    let (_broker, client) = start(topic(4).set("durability", "async")).await;
    for partition in 0..4 {
        fill(&client, partition, 100, 1000).await;
    }
    let builder = client.consumer().subscribe(all()).prefetch_bytes(8000);
    let mut counts = [0; 4];
    for record in &drain(&mut builder.build().await.unwrap()).await[..200] {
        counts[record.partition() as usize] += 1;
    }
    assert!(counts.iter().all(|count| (40..=60).contains(count)), "{counts:?}");
}

#[tokio::test]
async fn a_paused_partition_yields_nothing_and_resumes_where_it_stood() {
    let (_broker, client) = start(topic(2)).await;
    store(&client, 0, 0..10).await;
    let mut consumer = client.consumer().subscribe(TOPIC).build().await.unwrap();
    assert_eq!(number(&next(&mut consumer).await.unwrap()), 0);
    consumer.pause(TOPIC, 0).unwrap();
    assert_eq!(consumer.pause(TOPIC, 2).unwrap_err().kind(), ErrorKind::InvalidArgument);

    store(&client, 0, 10..20).await;
    store(&client, 1, 100..101).await;
    assert_eq!(number(&next(&mut consumer).await.unwrap()), 100);
    assert!(consumer.next().now_or_never().is_none());

    consumer.resume(TOPIC, 0).unwrap();
    for expected in 1..20 {
        assert_eq!(number(&next(&mut consumer).await.unwrap()), expected);
    }
}
