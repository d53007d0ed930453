//! When bookmarks move, and how far.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tidelog_client::{Commits, ErrorKind, GroupState, Offset, Position};

use super::Seen::{Assigned, Record, Revoked};
use super::{BRIEF, GROUP, Worker, bookmark, member, members, see};
use crate::client::{TOPIC, cancel_after, in_time, next, number, start, store, topic};
use crate::harness::eventually_async;

#[tokio::test]
async fn only_the_unbroken_run_of_records_that_are_done_is_committed() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    let builder = member(&client).commit_interval(Duration::from_millis(20));
    let (mut consumer, mut records) = (builder.build().await.unwrap(), Vec::new());
    for _ in 0..8 {
        records.push(next(&mut consumer).await.unwrap());
    }
    let finish = async |offsets: &[usize]| {
        for record in offsets.iter().map(|&offset| records[offset].clone()) {
            tokio::spawn(async move { record.done() }).await.unwrap();
        }
    };

    finish(&[7, 1, 4, 0, 3]).await;
    consumer.commit().await.unwrap();
    assert_eq!(bookmark(&client, 0).await, Some(2));
    finish(&[2]).await;
    eventually_async("it commits by itself", async || bookmark(&client, 0).await == Some(5)).await;
    finish(&[5]).await;
    consumer.close().await.unwrap();
    assert_eq!(bookmark(&client, 0).await, Some(6));
}

#[tokio::test]
async fn a_revoked_partition_waits_for_its_open_records_while_the_other_is_read() {
    let (_broker, client) = start(topic(2)).await;
    store(&client, 0, 0..1).await;
    store(&client, 1, 1..2).await;
    let mut first = member(&client).build().await.unwrap();
    let open = [next(&mut first).await.unwrap(), next(&mut first).await.unwrap()];
    let second = Worker::start(member(&client)).await;
    let Revoked(moving) = see(&mut first).await else { panic!("nothing was revoked") };

    store(&client, moving[0], 10..11).await;
    store(&client, 1 - moving[0], 20..21).await;
    assert_eq!(see(&mut first).await, Record(20));
    let group = client.admin().describe_group(GROUP).await.unwrap();
    assert_eq!((group.state, second.seen()), (GroupState::Rebalancing, vec![]));

    open.iter().for_each(|record| record.done());
    second.reads(10).await;
    assert_eq!(second.seen(), [Assigned(moving), Record(10)]);
}

#[tokio::test]
async fn a_manual_commit_is_taken_on_revocation_and_refused_after_the_next_poll() {
    let (_broker, client) = start(topic(2)).await;
    store(&client, 0, 0..1).await;
    store(&client, 1, 1..2).await;
    let mut first = member(&client).commits(Commits::Manual).build().await.unwrap();
    let records = [next(&mut first).await.unwrap(), next(&mut first).await.unwrap()];
    let second = Worker::start(member(&client)).await;
    let Revoked(moving) = see(&mut first).await else { panic!("nothing was revoked") };
    assert_eq!(bookmark(&client, moving[0]).await, None);
    first.commit().await.unwrap();

    assert!(first.next().now_or_never().is_none());
    store(&client, moving[0], 10..11).await;
    second.reads(10).await;
    assert_eq!(second.seen(), [Assigned(moving), Record(10)]);
    let late = first.commit_bookmarks(records.iter().map(|record| record.bookmark())).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::PartitionLost);
}

#[tokio::test]
async fn with_manual_commits_closing_commits_nothing() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..5).await;
    let mut consumer = member(&client).commits(Commits::Manual).build().await.unwrap();
    let record = next(&mut consumer).await.unwrap();
    next(&mut consumer).await.unwrap().done();
    consumer.commit_bookmarks([record.bookmark().with_metadata("note")]).await.unwrap();
    consumer.close().await.unwrap();
    let stored = client.admin().bookmarks(GROUP, &[]).await.unwrap().remove(0);
    assert_eq!((stored.offset, &*stored.metadata), (Offset(1), "note"));
    assert_eq!(members(&client).await, []);
}

#[tokio::test]
async fn at_most_once_commits_before_it_yields_and_closing_gives_back_the_rest() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    let mut consumer = member(&client).commits(Commits::BeforeYielding).build().await.unwrap();
    for _ in 0..3 {
        let record = next(&mut consumer).await.unwrap();
        assert!(bookmark(&client, 0).await > Some(record.offset().0));
    }
    consumer.close().await.unwrap();
    assert_eq!(bookmark(&client, 0).await, Some(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn at_most_once_skips_nothing_if_it_is_closed_just_as_a_reply_comes() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    // On a task, since a worker thread first runs the task that it woke last.
    let rounds = tokio::spawn(async move {
        for _ in 0..20 {
            let builder = member(&client).commits(Commits::BeforeYielding);
            let mut consumer = builder.build().await.unwrap();
            assert_eq!(see(&mut consumer).await, Assigned(vec![0]));
            // This makes the position unknown until a reply has come.
            consumer.seek(TOPIC, 0, Position::Start).await.unwrap();
            let yielded = poll_fn(|cx| match consumer.poll_next_unpin(cx) {
                Poll::Pending if consumer.position(TOPIC, 0).is_none() => Poll::Pending,
                poll => Poll::Ready(u64::from(poll.is_ready())),
            });
            let yielded = yielded.await;
            consumer.close().await.unwrap();
            assert_eq!(bookmark(&client, 0).await, Some(yielded));
        }
    });
    in_time(rounds).await.unwrap();
}

#[tokio::test]
async fn a_cancelled_commit_never_overtakes_a_later_one() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..100).await;
    let mut consumer = member(&client).commits(Commits::Manual).build().await.unwrap();
    for round in 1..=50 {
        next(&mut consumer).await.unwrap();
        cancel_after(round % 10, consumer.commit()).await.transpose().unwrap();
        next(&mut consumer).await.unwrap();
        consumer.commit().await.unwrap();
        assert_eq!(bookmark(&client, 0).await, Some(u64::from(round) * 2));
    }
}

#[tokio::test]
async fn a_record_that_is_dropped_without_being_done_is_reported_and_read_again() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..3).await;
    let mut consumer = member(&client).stuck_timeout(BRIEF).build().await.unwrap();
    let error = loop {
        match next(&mut consumer).await {
            Ok(record) if number(&record) == 1 => {}
            Ok(record) => record.done(),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::RecordNotDone);
    assert!(error.to_string().contains("offset 1 of orders/0"), "{error}");
    assert_eq!(number(&next(&mut consumer).await.unwrap()), 1);
}
