//! Who reads what, as members, topics and partitions come and go.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tidelog_client::{ErrorKind, NewRecord, Offset, Seek, TopicChange};

use super::Seen::{Assigned, Lost, Record, Revoked};
use super::{GROUP, Worker, bookmark, joiner, member, members, see};
use crate::client::{TOPIC, all, cancel_after, drain, in_time, next, number, start, store, topic};
use crate::harness::eventually_async;

#[tokio::test(flavor = "multi_thread")]
async fn a_join_and_a_leave_under_load_repeat_nothing_and_move_only_what_they_must() {
    let (_broker, client) = start(topic(6)).await;
    let (producer, is_over) = (client.producer(), Arc::new(AtomicBool::new(false)));
    let stop = Arc::clone(&is_over);
    let load = tokio::spawn(async move {
        let mut count = 0u64;
        while !is_over.load(SeqCst) {
            for _ in 0..30 {
                let value = count.to_string();
                let record = NewRecord::new(TOPIC).partition((count % 6) as u32).value(&value);
                producer.send(record).await.unwrap();
                count += 1;
            }
            producer.flush().await.unwrap();
        }
        count
    });
    let is_reading = async |worker: &Worker| {
        let before = worker.seen().len();
        eventually_async("it reads on", async || worker.seen().len() > before + 30).await;
    };

    let first = Worker::start(member(&client)).await;
    is_reading(&first).await;
    let second = Worker::start(member(&client)).await;
    let half = second.holds(3).await;
    is_reading(&second).await;
    assert_eq!(first.changes(), [Assigned(Vec::from_iter(0..6)), Revoked(half)]);

    let third = Worker::start(member(&client)).await;
    let taken = third.holds(2).await;
    is_reading(&third).await;
    let moved = [&first, &second].map(|worker| match worker.changes().pop() {
        Some(Revoked(partitions)) => partitions,
        other => panic!("it gave up nothing: {other:?}"),
    });
    assert!(moved.iter().all(|one| one.len() == 1 && taken.contains(&one[0])), "{moved:?}");

    let before = first.changes().len();
    let mut read = third.close().await;
    read.extend(second.close().await);
    first.holds(6).await;
    assert!(first.changes()[before..].iter().all(|change| matches!(change, Assigned(_))));

    stop.store(true, SeqCst);
    let count = in_time(load).await.unwrap();
    let records = || first.seen().iter().filter(|seen| matches!(seen, Record(_))).count();
    eventually_async("all is read", async || read.len() + records() >= count as usize).await;
    read.extend(first.close().await);
    read.sort_unstable();
    assert!(read.into_iter().eq(0..count));
}

#[tokio::test]
async fn members_whose_sources_end_stop_when_the_group_has_read_everything() {
    let (_broker, client) = start(topic(4)).await;
    for partition in 0..3 {
        let first = u64::from(partition) * 100;
        store(&client, partition, first..first + 100).await;
    }
    let run = async || {
        let builder = joiner(&client).subscribe(all()).commit_interval(Duration::from_millis(20));
        let (mut consumer, mut read) = (builder.build().await.unwrap(), Vec::new());
        while let Some(record) = in_time(consumer.next()).await {
            read.push(number(record.as_ref().unwrap()));
            record.unwrap().done();
            tokio::task::yield_now().await;
        }
        consumer.close().await.unwrap();
        read
    };
    let mut read = <[_; 3]>::from(tokio::join!(run(), run(), run())).concat();
    read.sort_unstable();
    assert_eq!(read, Vec::from_iter(0..300));
}

#[tokio::test]
async fn a_member_whose_source_ends_does_not_follow_a_namesake_of_its_topic_for_ever() {
    let (_broker, client) = start(topic(1)).await;
    let mut consumer = joiner(&client).subscribe(all().until(Offset(5))).build().await.unwrap();
    assert_eq!(see(&mut consumer).await, Assigned(vec![0]));
    client.admin().delete_topic(TOPIC).await.unwrap();
    client.admin().create_topic(TOPIC).await.unwrap();
    store(&client, 0, 0..9).await;
    let is_given = async || members(&client).await[0].partitions.len() == 1;
    eventually_async("it is given the new topic", is_given).await;
    while let Some(outcome) = in_time(consumer.next()).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TopicNotFound);
    }
}

#[tokio::test]
async fn a_static_member_restarts_and_no_other_notices() {
    let (_broker, client) = start(topic(2)).await;
    let other = Worker::start(member(&client)).await;
    let fixed = Worker::start(member(&client).static_id("a")).await;
    let (own, before) = (fixed.holds(1).await[0], other.changes());
    store(&client, own, 0..3).await;
    fixed.reads(2).await;
    fixed.close().await;
    assert_eq!(members(&client).await.iter().filter(|member| member.away).count(), 1);

    store(&client, own, 3..5).await;
    let fixed = Worker::start(member(&client).static_id("a")).await;
    fixed.reads(4).await;
    assert_eq!(fixed.seen(), [Assigned(vec![own]), Record(3), Record(4)]);
    store(&client, 1 - own, 9..10).await;
    other.reads(9).await;
    assert_eq!(other.changes(), before);
}

#[tokio::test]
async fn a_second_member_with_a_static_id_ends_the_first() {
    let (_broker, client) = start(topic(1)).await;
    let mut first = member(&client).static_id("a").build().await.unwrap();
    assert_eq!(see(&mut first).await, Assigned(vec![0]));
    let second = Worker::start(member(&client).static_id("a")).await;

    assert_eq!(see(&mut first).await, Lost(vec![0]));
    assert_eq!(next(&mut first).await.unwrap_err().kind(), ErrorKind::MemberReplaced);
    assert!(drain(&mut first).await.is_empty());
    first.close().await.unwrap();
    store(&client, 0, 0..1).await;
    second.reads(0).await;
    assert_eq!(second.changes(), [Assigned(vec![0])]);
}

#[tokio::test]
async fn a_pattern_follows_topics_and_partitions_as_they_come_and_go() {
    let (_broker, client) = start(topic(1)).await;
    let (admin, producer) = (client.admin(), client.producer());
    let worker = Worker::start(joiner(&client).subscribe_pattern("eu-[a-z]+")).await;
    for (name, value) in [("eu-west-1", "1"), ("eu-west", "2")] {
        admin.create_topic(name).await.unwrap();
        producer.send(NewRecord::new(name).value(value)).await.unwrap();
    }
    worker.reads(2).await;

    admin.alter_topic("eu-west", TopicChange::new().partitions(2)).await.unwrap();
    producer.send(NewRecord::new("eu-west").partition(1).value("3")).await.unwrap();
    worker.reads(3).await;

    admin.delete_topic("eu-west").await.unwrap();
    admin.create_topic("eu-west").await.unwrap();
    client.producer().send(NewRecord::new("eu-west").value("4")).await.unwrap();
    worker.reads(4).await;
    assert_eq!(worker.close().await, [2, 3, 4]);
}

#[tokio::test]
async fn a_seek_is_refused_while_there_are_members_and_a_forced_one_moves_them() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    let mut consumer = member(&client).client_name("till 7").build().await.unwrap();
    let poison = next(&mut consumer).await.unwrap();
    consumer.pause(TOPIC, 0).unwrap();

    let (admin, seek) = (client.admin(), Seek::to(Offset(7)));
    let error = admin.seek_group(GROUP, TOPIC, seek.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::GroupActive);
    assert!(error.to_string().contains("till 7"), "{error}");

    admin.seek_group(GROUP, TOPIC, seek.force(true)).await.unwrap();
    poison.done();
    for expected in [Lost(vec![0]), Assigned(vec![0]), Record(7)] {
        assert_eq!(see(&mut consumer).await, expected);
    }
    consumer.close().await.unwrap();
    assert_eq!(bookmark(&client, 0).await, Some(8));
}

#[tokio::test]
async fn neither_a_cancelled_build_nor_a_dropped_consumer_leaves_a_member_behind() {
    let (_broker, client) = start(topic(1)).await;
    for turns in 0..100 {
        drop(cancel_after(turns, joiner(&client).subscribe_pattern(".*").build()).await);
    }
    drop(member(&client).build().await.unwrap());
    eventually_async("all have left", async || members(&client).await.is_empty()).await;
    assert_eq!(see(&mut member(&client).build().await.unwrap()).await, Assigned(vec![0]));
}

#[tokio::test]
async fn a_membership_that_cannot_work_is_refused_on_building() {
    let (_broker, client) = start(topic(2)).await;
    let cases = [
        member(&client).subscribe(all()),
        member(&client).subscribe_pattern("("),
        member(&client).session_timeout(Duration::ZERO),
        member(&client).standalone(true).static_id("a"),
        joiner(&client).subscribe(all().partitions([1])),
        client.consumer().subscribe_pattern(".*"),
    ];
    for builder in cases {
        assert_eq!(builder.build().await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(members(&client).await, []);
}
