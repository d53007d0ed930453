//! Jobs that can fill their shuffle topics faster than they read them.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_client::Source;
use tidelog_client::stream::Job;
use tidelog_client::stream::aggregate::fold;

use super::jobs::{all_of, connect, events};
use super::totals::{KEYS, Running, every_key_reaches};
use super::{broker_with, put};
use crate::cli::Shell;
use crate::harness::eventually_async;

/// Seven values of this size fill a shuffle batch.
const SWOLLEN: usize = 75_000;

/// Counts the records that have been read, and have not reached the step yet.
#[derive(Default)]
struct Waiting {
    now: AtomicI64,
    most: AtomicI64,
}

/// Counts records by key into the table `totals`, after making each of them large.
fn swelling_job(source: impl Into<Source>, waiting: &Arc<Waiting>) -> Job {
    let (job, [before, after]) = (Job::new().group("g"), [waiting, waiting].map(Arc::clone));
    let swell = move |(key, _)| {
        before.most.fetch_max(before.now.fetch_add(1, Relaxed) + 1, Relaxed);
        (key, "x".repeat(SWOLLEN))
    };
    let arrive = move |total: &mut u64, _: &String| {
        after.now.fetch_sub(1, Relaxed);
        *total += 1;
    };
    let swollen = events(&job, source).map(swell).group_by_key();
    swollen.aggregate("totals", fold(arrive, |_, _| {})).to_table("totals");
    job
}

#[tokio::test]
async fn inputs_wait_for_a_step_that_falls_behind() {
    let (broker, waiting) = (broker_with("in", 1), Arc::default());
    put(&broker, 0, &[("a", 1); 2000]);
    swelling_job(all_of("in"), &waiting).run(&connect(&broker).await).await.unwrap();
    assert_eq!(broker.ok("get totals a"), "2000\n");
    // The limit and one more commit are some 100 shuffle batches.
    let most = waiting.most.load(Relaxed);
    assert!(most < 1000, "{most} records waited at once");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_does_not_wait_for_shuffle_batches_that_another_has_read() {
    // Either shard gets at least three keys, and so more shuffle batches from each copy than the limit.
    const EACH: usize = 200;
    let (broker, waiting) = (broker_with("in", 2), Arc::default());
    let client = connect(&broker).await;
    let start = || Running::start(swelling_job("in", &waiting), &client);
    let add_round = async |round: usize| {
        (0..2).for_each(|partition| put(&broker, partition, &KEYS.map(|it| (it, 1)).repeat(EACH)));
        every_key_reaches(&client, round * 2 * EACH).await;
    };
    let [stays, leaves] = [start(), start()];
    eventually_async("each has a partition and a shard", async || {
        let members = client.admin().describe_group("g").await.map_or(Vec::new(), |it| it.members);
        members.len() == 2 && members.iter().all(|it| it.partitions.len() == 2)
    })
    .await;
    for (round, copy) in [(1, leaves), (2, stays)] {
        add_round(round).await;
        copy.stop().await;
    }
}
