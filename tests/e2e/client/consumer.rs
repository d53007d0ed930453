use std::sync::mpsc;
use std::time::Duration;

use futures_util::FutureExt;
use tidelog_client::{
    Client, Commits, Compression, ConsumerBuilder, ErrorKind, NewRecord, Offset, Position, Reset,
    Source, Timestamp, TopicChange, Trim,
};

use super::{TOPIC, all, drain, in_time, next, number, numbers, read, start, store, topic};

fn standalone(client: &Client) -> ConsumerBuilder {
    client.consumer().group("g").standalone(true).commits(Commits::Manual)
}

#[tokio::test]
async fn each_partition_is_read_over_its_own_range() {
    let (_broker, client) = start(topic(4)).await;
    for partition in 0..3 {
        store(&client, partition, u64::from(partition) * 100..u64::from(partition) * 100 + 10)
            .await;
    }
    let mut consumer = (client.consumer())
        .subscribe(all().partitions([0]).start_at(Offset(2)).until(Offset(5)))
        .subscribe(all().partitions([1, 3]).start_at(Position::BeforeEnd(2)))
        .build()
        .await
        .unwrap();
    store(&client, 1, 110..120).await;
    let mut found = numbers(&drain(&mut consumer).await);
    found.sort_unstable();
    assert_eq!(found, [2, 3, 4, 108, 109]);
    assert_eq!(
        [0, 1, 2].map(|p| consumer.position(TOPIC, p)),
        [Some(Offset(5)), Some(Offset(10)), None]
    );
}

#[tokio::test]
async fn a_range_of_event_times_is_read() {
    let (_broker, client) = start(topic(1)).await;
    let producer = client.producer();
    for time in [10, 20, 30, 40] {
        let value = time.to_string();
        producer
            .send(NewRecord::new(TOPIC).event_time(Timestamp(time)).value(&value))
            .await
            .unwrap();
    }
    in_time(producer.close()).await.unwrap();
    let [from, until] = [15, 40].map(|time| Position::EventTime(Timestamp(time)));
    assert_eq!(numbers(&read(&client, all().start_at(from).until(until)).await), [20, 30]);
}

/// Stores records whose values are their event times.
async fn store_times(client: &Client, partition: u32, times: &[i64]) {
    let producer = client.producer();
    for &time in times {
        let value = time.to_string();
        let record = NewRecord::new(TOPIC).partition(partition).event_time(Timestamp(time));
        producer.send(record.value(&value)).await.unwrap();
    }
    in_time(producer.close()).await.unwrap();
}

fn at(time: i64) -> Position {
    Position::EventTime(Timestamp(time))
}

#[tokio::test]
async fn no_earlier_event_time_is_yielded_after_a_start_or_a_seek_even_from_a_new_partition() {
    let (_broker, client) = start(topic(1)).await;
    store_times(&client, 0, &[90, 10, 50, 20]).await;
    let consumer = client.consumer().refresh_interval(Duration::from_millis(10));
    let mut consumer =
        consumer.subscribe(Source::topic(TOPIC).start_at(at(50))).build().await.unwrap();
    let take = async |consumer: &mut tidelog_client::Consumer, expected: &[u64]| {
        for &time in expected {
            assert_eq!(number(&next(consumer).await.unwrap()), time);
        }
    };
    take(&mut consumer, &[90, 50]).await;
    client.admin().alter_topic(TOPIC, TopicChange::new().partitions(2)).await.unwrap();
    store_times(&client, 1, &[30, 60]).await;
    take(&mut consumer, &[60]).await;
    consumer.seek(TOPIC, 0, at(20)).await.unwrap();
    take(&mut consumer, &[90, 50, 20]).await;
    consumer.seek(TOPIC, 0, Position::Start).await.unwrap();
    take(&mut consumer, &[90, 10]).await;
}

#[tokio::test]
async fn a_group_that_reads_up_to_one_event_time_after_another_loses_no_record() {
    let (_broker, client) = start(topic(1)).await;
    store_times(&client, 0, &[10, 50, 20, 90]).await;
    for (until, expected) in [(30, &[10][..]), (100, &[50, 20, 90])] {
        let source = Source::topic(TOPIC).start_at(at(until - 30)).until(at(until));
        let mut consumer = standalone(&client).subscribe(source).build().await.unwrap();
        assert_eq!(numbers(&drain(&mut consumer).await), expected);
        consumer.commit().await.unwrap();
    }
}

#[tokio::test]
async fn the_end_is_fixed_on_building_and_a_future_bound_is_waited_for() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..3).await;
    let source = all().start_at(Position::End).until(Offset(5));
    let mut consumer = client.consumer().subscribe(source).build().await.unwrap();
    store(&client, 0, 3..4).await;
    assert_eq!(number(&next(&mut consumer).await.unwrap()), 3);
    store(&client, 0, 4..9).await;
    assert_eq!(numbers(&drain(&mut consumer).await), [4]);
}

#[tokio::test]
async fn a_range_that_ends_in_a_compaction_gap_ends() {
    let (_broker, client) = start(topic(1).set("cleanup.policy", "compact")).await;
    store(&client, 0, 0..10).await;
    store(&client, 0, 2..10).await;
    assert_eq!(client.admin().compact_topic(TOPIC).await.unwrap().records_after, 10);
    assert_eq!(numbers(&read(&client, all().until(Offset(7))).await), [0, 1]);
    assert!(read(&client, all().start_at(Offset(3)).until(Offset(7))).await.is_empty());
}

#[tokio::test]
async fn a_group_resumes_after_what_was_yielded_and_not_what_was_prefetched() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..100).await;
    let member = async || standalone(&client).subscribe(all()).build().await.unwrap();

    let mut consumer = member().await;
    for _ in 0..10 {
        next(&mut consumer).await.unwrap();
    }
    consumer.commit().await.unwrap();

    let mut consumer = member().await;
    let rest = drain(&mut consumer).await;
    assert_eq!(numbers(&rest), Vec::from_iter(10..100));
    consumer.commit_bookmarks([rest[4].bookmark()]).await.unwrap();
    assert_eq!(number(&next(&mut member().await).await.unwrap()), 15);

    consumer.commit().await.unwrap();
    assert!(drain(&mut member().await).await.is_empty());
}

#[tokio::test]
async fn a_commit_is_refused_without_a_group_and_for_a_topic_made_again() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..1).await;
    let mut alone = client.consumer().subscribe(TOPIC).build().await.unwrap();
    assert_eq!(alone.commit().await.unwrap_err().kind(), ErrorKind::InvalidArgument);

    let mut consumer = standalone(&client).subscribe(TOPIC).build().await.unwrap();
    next(&mut consumer).await.unwrap();
    client.admin().delete_topic(TOPIC).await.unwrap();
    client.admin().create_topic(TOPIC).await.unwrap();
    store(&client, 0, 0..5).await;
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::TopicNotFound);
    assert_eq!(next(&mut consumer).await.unwrap_err().kind(), ErrorKind::TopicNotFound);
    assert!(drain(&mut consumer).await.is_empty());
}

#[tokio::test]
async fn a_seek_drops_what_was_prefetched_and_revives_a_finished_partition() {
    let (_broker, client) = start(topic(1)).await;
    for first in [0, 10, 20] {
        store(&client, 0, first..first + 10).await;
    }
    let mut consumer =
        client.consumer().subscribe(all()).prefetch_bytes(600).build().await.unwrap();
    next(&mut consumer).await.unwrap();
    consumer.seek(TOPIC, 0, Offset(27)).await.unwrap();
    assert_eq!(consumer.position(TOPIC, 0), Some(Offset(27)));
    assert_eq!(numbers(&drain(&mut consumer).await), [27, 28, 29]);
    consumer.seek(TOPIC, 0, Position::Start).await.unwrap();
    assert_eq!(numbers(&drain(&mut consumer).await), Vec::from_iter(0..30));
}

#[tokio::test]
async fn an_expired_position_is_an_error_or_a_counted_reset() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    client.admin().trim_topic(TOPIC, Trim::before(Offset(8))).await.unwrap();
    let behind = || client.consumer().subscribe(all().start_at(Offset(3)));

    let error = next(&mut behind().build().await.unwrap()).await.unwrap_err();
    let [requested, start, end] = [3, 8, 10].map(Offset);
    assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange { requested, start, end });

    for (policy, missed, rest) in [(Reset::ToStart, 5, &[8, 9][..]), (Reset::ToEnd, 7, &[])] {
        let (tell, told) = mpsc::channel();
        let builder = behind().reset(policy).on_missed(move |missed| tell.send(missed).unwrap());
        assert_eq!(numbers(&drain(&mut builder.build().await.unwrap()).await), rest);
        assert_eq!(told.try_iter().map(|missed| missed.offsets).collect::<Vec<_>>(), [missed]);
    }
}

#[tokio::test]
async fn added_partitions_are_read_from_their_start() {
    let (_broker, client) = start(topic(1)).await;
    let builder = client.consumer().subscribe(Source::topic(TOPIC).start_at(Position::End));
    let mut consumer = builder.refresh_interval(Duration::from_millis(20)).build().await.unwrap();
    client.admin().alter_topic(TOPIC, TopicChange::new().partitions(3)).await.unwrap();
    store(&client, 2, 7..8).await;
    let record = next(&mut consumer).await.unwrap();
    assert_eq!((record.partition(), number(&record)), (2, 7));
}

#[tokio::test]
async fn cancelled_reads_through_a_tiny_window_lose_nothing() {
    let (_broker, client) = start(topic(1)).await;
    let producer =
        client.producer_builder().compression(Compression::Lz4).batch_bytes(200_000).build();
    for number in 0..200 {
        producer.send(NewRecord::new(TOPIC).value(&format!("{number:10000}"))).await.unwrap();
    }
    in_time(producer.close()).await.unwrap();

    let mut consumer = client.consumer().subscribe(all()).prefetch_bytes(1).build().await.unwrap();
    let mut found = Vec::new();
    in_time(async {
        loop {
            match consumer.next().now_or_never() {
                Some(Some(record)) => found.push(number(&record.unwrap())),
                Some(None) => break,
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    })
    .await;
    assert_eq!(found, Vec::from_iter(0..200));
}

#[tokio::test]
async fn a_subscription_that_cannot_work_is_refused_on_building() {
    let (_broker, client) = start(topic(2)).await;
    let cases = [
        (client.consumer(), ErrorKind::InvalidArgument),
        (client.consumer().subscribe("missing"), ErrorKind::TopicNotFound),
        (client.consumer().subscribe(all().partitions([2])), ErrorKind::PartitionNotFound),
        (client.consumer().subscribe(TOPIC).subscribe(all()), ErrorKind::InvalidArgument),
    ];
    for (builder, kind) in cases {
        assert_eq!(builder.build().await.unwrap_err().kind(), kind);
    }
}
