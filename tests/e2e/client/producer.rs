use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tidelog_client::{Acks, Compression, ErrorKind, NewRecord, Offset, Timestamp, TopicChange};
use tidelog_protocol::partition_for_key;

use super::{TOPIC, all, in_time, number, numbers, read, start, topic};
use crate::harness::eventually_async;

const AN_HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_record_comes_back_as_it_was_sent_from_where_its_delivery_says() {
    let (_broker, client) = start(topic(1)).await;
    let (producer, before) = (client.producer(), Timestamp::from(SystemTime::now()));
    let headers = [("a", Some(&b"1"[..])), ("a", None), ("", Some(b""))];
    let sent = [
        NewRecord::new(TOPIC).key("k").value(b"\xff\0").headers(&headers).event_time(Timestamp(5)),
        NewRecord::new(TOPIC).key("").value(""),
        NewRecord::new(TOPIC),
    ];
    let mut deliveries = Vec::new();
    for record in sent {
        deliveries.push(producer.send(record).await.unwrap());
    }
    in_time(producer.close()).await.unwrap();

    let records = read(&client, all()).await;
    assert_eq!(records.len(), sent.len());
    for ((record, sent), delivery) in records.iter().zip(sent).zip(deliveries) {
        assert_eq!((record.topic(), record.key(), record.value()), (TOPIC, sent.key, sent.value));
        assert_eq!(record.headers().collect::<Vec<_>>(), sent.headers);
        assert!(
            sent.event_time.map_or(record.event_time() >= before, |t| t == record.event_time())
        );
        let stored = delivery.await.unwrap();
        assert_eq!((stored.offset, stored.append_time), (record.offset(), record.append_time()));
    }
}

#[tokio::test]
async fn every_codec_carries_small_and_large_batches_in_order() {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let (_broker, client) = start(topic(4)).await;
    for (partition, codec) in (0..).zip([Gzip, Lz4, Snappy, Zstd]) {
        let producer = client.producer_builder().compression(codec).batch_bytes(2000).build();
        for number in 0..200 {
            let value = format!("{number:0$}", if number % 20 == 0 { 60_000 } else { 200 });
            producer.send(NewRecord::new(TOPIC).partition(partition).value(&value)).await.unwrap();
        }
        in_time(producer.close()).await.unwrap();
        let records = read(&client, all().partitions([partition])).await;
        assert_eq!(numbers(&records), Vec::from_iter(0..200), "{codec}");
    }
    for state in client.admin().describe_topic(TOPIC).await.unwrap().partitions {
        assert!(state.bytes < 200_000, "600 kB of blanks were not compressed: {state:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_share_a_small_buffer_keep_each_key_in_order_in_its_partition() {
    let (_broker, client) = start(topic(6).set("durability", "async")).await;
    let producer = Arc::new(client.producer_builder().buffer_bytes(4000).batch_bytes(500).build());
    let keys = ["ann", "bob", "cat", "dan", "eve"];
    let tasks = keys.map(|key| {
        let producer = Arc::clone(&producer);
        tokio::spawn(async move {
            for number in 0..2000 {
                producer.send(NewRecord::new(TOPIC).key(key).value(&number.to_string())).await?;
            }
            producer.flush().await
        })
    });
    for task in tasks {
        in_time(task).await.unwrap().unwrap();
    }
    assert_eq!(producer.tally().stored, 10_000);

    let records = read(&client, all()).await;
    for key in keys.map(str::as_bytes) {
        let own: Vec<_> = records.iter().filter(|record| record.key() == Some(key)).collect();
        assert!(own.iter().all(|record| record.partition() == partition_for_key(key, 6)));
        assert!(own.into_iter().map(number).eq(0..2000));
    }
}

#[tokio::test]
async fn a_record_that_would_fail_its_batch_is_refused_alone() {
    let limited = topic(1).set("cleanup.policy", "compact").set("max.message.bytes", "2000");
    let (_broker, client) = start(limited).await;
    let producer = client.producer();
    let good = NewRecord::new(TOPIC).key("k").value(&[0; 300]);
    for _ in 0..10 {
        producer.send(good).await.unwrap();
        let refusal = async |record| producer.send(record).await.unwrap_err().kind();
        assert!(matches!(
            refusal(good.value(&[0; 2000])).await,
            ErrorKind::TooLarge { limit: 2000, .. }
        ));
        assert_eq!(refusal(NewRecord::new(TOPIC)).await, ErrorKind::InvalidRecord);
        assert_eq!(refusal(good.partition(1)).await, ErrorKind::PartitionNotFound);
        assert_eq!(refusal(NewRecord::new("missing")).await, ErrorKind::TopicNotFound);
    }
    in_time(producer.flush()).await.unwrap();
    assert_eq!(producer.tally().stored, 10);
}

#[tokio::test]
async fn a_record_near_the_default_limit_passes_in_both_directions() {
    let (_broker, client) = start(topic(1)).await;
    let value = vec![7; client.admin().topic(TOPIC).await.unwrap().max_batch_bytes as usize - 100];
    let producer = client.producer_builder().acks(Acks::All).build();
    producer.send(NewRecord::new(TOPIC).value(&value)).await.unwrap();
    in_time(producer.close()).await.unwrap();
    assert!(read(&client, all()).await[0].value() == Some(&value));
}

#[tokio::test]
async fn after_a_refused_batch_nothing_overtakes_it_and_later_records_go_on() {
    let (_broker, client) = start(topic(1)).await;
    let producer = client.producer_builder().refresh_interval(AN_HOUR).linger(AN_HOUR).build();
    let send = async |value: &str| producer.send(NewRecord::new(TOPIC).value(value)).await.unwrap();
    drop(send("0").await);
    in_time(producer.flush()).await.unwrap();

    let lower = TopicChange::new().set("max.message.bytes", "2000");
    client.admin().alter_topic(TOPIC, lower).await.unwrap();
    let deliveries = [send(&format!("{:3000}", 1)).await, send("2").await];
    let error = in_time(producer.flush()).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TooLarge { .. }), "{error}");
    for delivery in deliveries {
        assert_eq!(delivery.await, Err(error.clone()));
    }

    drop(send("3").await);
    in_time(producer.flush()).await.unwrap();
    assert_eq!((producer.tally().stored, producer.tally().failed), (2, 2));
    assert_eq!(numbers(&read(&client, all()).await), [0, 3]);
}

#[tokio::test]
async fn records_meant_for_a_deleted_topic_do_not_land_in_its_namesake() {
    let (_broker, client) = start(topic(1)).await;
    let producer = client.producer_builder().refresh_interval(AN_HOUR).linger(AN_HOUR).build();
    producer.send(NewRecord::new(TOPIC).value("1")).await.unwrap();
    client.admin().delete_topic(TOPIC).await.unwrap();
    client.admin().create_topic(TOPIC).await.unwrap();
    assert_eq!(in_time(producer.flush()).await.unwrap_err().kind(), ErrorKind::TopicNotFound);

    producer.send(NewRecord::new(TOPIC).value("2")).await.unwrap();
    in_time(producer.close()).await.unwrap();
    assert_eq!(numbers(&read(&client, all()).await), [2]);
}

#[tokio::test]
async fn added_partitions_are_noticed() {
    let (_broker, client) = start(topic(1)).await;
    let often = Duration::from_millis(20);
    let producer = client.producer_builder().acks(Acks::None).refresh_interval(often).build();
    let partition = async || {
        let delivery = producer.send(NewRecord::new(TOPIC).key("21")).await.unwrap();
        delivery.await.unwrap().partition
    };
    assert_eq!(partition().await, 0);
    client.admin().alter_topic(TOPIC, TopicChange::new().partitions(7)).await.unwrap();
    let moved =
        eventually_async("the key moves", async || Some(partition().await).filter(|&p| p > 0));
    assert_eq!(moved.await, partition_for_key(b"21", 7));
}

#[tokio::test]
async fn a_lingering_record_leaves_by_itself_and_when_its_producer_is_dropped() {
    let (_broker, client) = start(topic(1)).await;
    let brief = client.producer_builder().linger(Duration::from_millis(20)).build();
    let delivery = brief.send(NewRecord::new(TOPIC)).await.unwrap();
    assert_eq!(in_time(delivery).await.unwrap().offset, Offset(0));

    let patient = client.producer_builder().linger(AN_HOUR).build();
    let delivery = patient.send(NewRecord::new(TOPIC)).await.unwrap();
    drop(patient);
    assert_eq!(in_time(delivery).await.unwrap().offset, Offset(1));
}
