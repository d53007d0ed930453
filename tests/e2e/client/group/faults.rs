//! Members that are cut off, slow or stuck, and a broker that restarts under them.

use std::time::Duration;

use futures_util::FutureExt;
use tidelog_client::{Commits, ErrorKind};

use super::Seen::{Assigned, Lost, Record};
use super::{BRIEF, Worker, bookmark, member, members, see};
use crate::client::proxy::Proxy;
use crate::client::{next, number, start, store, topic};
use crate::harness::eventually_async;

#[tokio::test]
async fn a_member_that_is_cut_off_stops_yielding_is_replaced_and_joins_again() {
    let (broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let mut silent = member(&proxied).session_timeout(BRIEF).build().await.unwrap();
    next(&mut silent).await.unwrap();
    proxy.cut();

    let heir = Worker::start(member(&client)).await;
    heir.reads(9).await;
    assert!(silent.next().now_or_never().is_none(), "it yielded what it had prefetched");
    assert_eq!(heir.close().await, Vec::from_iter(0..10));

    proxy.mend();
    assert_eq!(see(&mut silent).await, Lost(vec![0]));
    store(&client, 0, 10..11).await;
    assert_eq!(number(&next(&mut silent).await.unwrap()), 10);
}

#[tokio::test]
async fn a_member_that_was_frozen_past_its_session_yields_no_more_of_its_reply() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    let mut consumer = member(&client).session_timeout(BRIEF).build().await.unwrap();
    next(&mut consumer).await.unwrap();
    // The runtime has only this thread, so nothing in the background can notice.
    std::thread::sleep(BRIEF);
    assert!(consumer.next().now_or_never().is_none());
}

#[tokio::test]
async fn a_commit_from_a_member_that_has_lost_its_partition_is_refused() {
    let (broker, client) = start(topic(1)).await;
    store(&client, 0, 0..10).await;
    let (proxy, proxied) = Proxy::start(&broker).await;
    let builder = member(&proxied).session_timeout(BRIEF).commits(Commits::Manual);
    let mut late = builder.build().await.unwrap();
    next(&mut late).await.unwrap();
    proxy.cut();
    let heir = Worker::start(member(&client)).await;
    heir.reads(9).await;
    heir.close().await;

    proxy.mend();
    eventually_async("it has joined again", async || members(&client).await.len() == 1).await;
    assert_eq!(late.commit().await.unwrap_err().kind(), ErrorKind::MemberEvicted);
    assert_eq!(bookmark(&client, 0).await, Some(10));
}

#[tokio::test]
async fn a_handler_that_takes_longer_than_the_session_keeps_its_place() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..2).await;
    let session = Duration::from_secs(6);
    let mut slow = member(&client).session_timeout(session).build().await.unwrap();
    let record = next(&mut slow).await.unwrap();
    let other = Worker::start(member(&client)).await;
    tokio::time::sleep(session + session / 4).await;
    record.done();
    assert_eq!((see(&mut slow).await, other.seen()), (Record(1), vec![]));
}

#[tokio::test]
async fn a_member_that_does_not_poll_loses_its_place_until_it_polls_again() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..3).await;
    let mut stuck = member(&client).stuck_timeout(BRIEF).build().await.unwrap();
    next(&mut stuck).await.unwrap().done();
    let heir = Worker::start(member(&client)).await;
    heir.reads(2).await;
    assert_eq!(heir.close().await, [1, 2]);
    assert_eq!(members(&client).await, []);

    store(&client, 0, 3..4).await;
    assert_eq!(see(&mut stuck).await, Lost(vec![0]));
    assert_eq!(number(&next(&mut stuck).await.unwrap()), 3);
}

#[tokio::test]
async fn a_member_that_polls_but_never_finishes_a_record_loses_its_place() {
    let (_broker, client) = start(topic(1)).await;
    store(&client, 0, 0..1).await;
    let mut stuck = member(&client).stuck_timeout(BRIEF).build().await.unwrap();
    let _open = next(&mut stuck).await.unwrap();
    let heir = Worker::start(member(&client)).await;
    assert_eq!(see(&mut stuck).await, Lost(vec![0]));
    heir.reads(0).await;
}

#[tokio::test]
async fn a_restart_of_the_broker_moves_nothing_and_repeats_nothing() {
    let (mut broker, client) = start(topic(2)).await;
    let workers = [Worker::start(member(&client)).await, Worker::start(member(&client)).await];
    let owned = [workers[1].holds(1).await[0], workers[0].holds(1).await[0]];
    let before = workers.each_ref().map(Worker::changes);
    for (round, is_clean) in (0..).zip([false, true, false]) {
        if is_clean {
            // On a thread, so that the connections can answer the broker's goodbye.
            let stop = tokio::task::spawn_blocking(move || (broker.terminate(), broker).1);
            broker = stop.await.unwrap();
        }
        broker.restart();
        for (worker, partition) in workers.iter().rev().zip(owned) {
            store(&client, partition, round..round + 1).await;
            worker.reads(round).await;
        }
    }
    assert_eq!(workers.each_ref().map(Worker::changes), before);

    let [stays, leaves] = workers;
    assert_eq!(leaves.close().await, [0, 1, 2]);
    store(&client, owned[0], 3..4).await;
    stays.reads(3).await;
    assert_eq!(stays.changes().last(), Some(&Assigned(vec![owned[0]])));
    assert_eq!(stays.close().await, [0, 1, 2, 3]);
}

#[tokio::test]
async fn an_outage_longer_than_the_session_pauses_a_member_but_takes_nothing_from_it() {
    let (mut broker, client) = start(topic(1)).await;
    store(&client, 0, 0..2).await;
    let session = Duration::from_secs(6);
    let mut consumer = member(&client).session_timeout(session).build().await.unwrap();
    next(&mut consumer).await.unwrap().done();
    broker.kill();
    tokio::time::sleep(session).await;
    assert!(consumer.next().now_or_never().is_none());
    broker.restart();
    assert_eq!(see(&mut consumer).await, Record(1));
}
