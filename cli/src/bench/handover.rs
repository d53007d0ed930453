//! `tidelog bench handover` measures the time from one member's `close` until the other member
//! yields the first record of its partitions, under steady traffic.
//!
//! One member stays throughout. Another joins, reads and leaves, again and again. It leaves one
//! record not done, so that the time does not include a wait for the next record to be sent.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidelog_client::{Client, Consumer};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::group_bench::{Group, GroupBench, VALUE_BYTES, next_record, with_timeout};
use super::report::{Latencies, Report};
use super::schedule::Schedule;

pub const PARTITIONS: u32 = 4;
const ROUND_TRIPS: u32 = 1000;
/// How long both members read undisturbed before each handover.
const CALM: Duration = Duration::from_millis(5);
/// Extra time after `CALM`, so that its last records arrive before the handover can delay them.
const MARGIN: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which is made with 4 partitions if it is missing; records sent to it stay there
    pub topic: String,
    /// How many times a member leaves
    #[arg(long, value_name = "N", default_value = "200")]
    handovers: NonZeroU32,
    /// Records a second, over all partitions
    #[arg(long, value_name = "N", default_value = "2000")]
    rate: NonZeroU64,
}

#[derive(Default)]
struct Timings {
    handover: Latencies,
    /// The call of `close` alone.
    close: Latencies,
    /// The latency on the partitions that stay: during a handover, and between handovers.
    unmoved_during: Latencies,
    unmoved_calm: Latencies,
}

/// A record that the member who stays has yielded.
struct Arrival {
    partition: u32,
    due: Instant,
    read: Instant,
}

pub async fn run(client: &Client, args: &Args) -> Result<Report> {
    let (topic, bench) = (&args.topic, GroupBench::new(client, &args.topic).await?);
    ensure!(
        bench.partitions > 1,
        "topic {topic:?} has 1 partition, which two members cannot share; name a new topic"
    );
    let round_trip = tokio::spawn(time_round_trips(client.clone())).await??;
    let (producer, group) = (bench.producer(), bench.group(0).await?);
    let stayer = group.join().await?;

    let start = Instant::now();
    let mut schedule = Schedule::new(start, args.rate);
    let (arrived, arrivals) = mpsc::unbounded_channel();
    let staying = tokio::spawn(stay(Arc::clone(&group), stayer, schedule, arrived));
    let rejoiner = Rejoiner { group: Arc::clone(&group), partitions: bench.partitions, arrivals };
    let rejoining = tokio::spawn(rejoiner.run(args.handovers.get()));
    let mut records = 0;
    while !rejoining.is_finished() {
        schedule.wait(records);
        bench.send(&producer, records).await?;
        records += 1;
    }
    producer.close().await?;
    let elapsed = start.elapsed();
    // If both tasks have failed, the member that stays is the cause, so its error comes first.
    staying.await??;
    let timings = rejoining.await??;
    group.delete().await?;

    let bytes = records * VALUE_BYTES;
    let mut report = Report::new(records, bytes, elapsed, "handover", timings.handover);
    report.json["handovers"] = args.handovers.get().into();
    for (field, label, latencies) in [
        ("close", "close", timings.close),
        ("unmoved_during", "unmoved, during", timings.unmoved_during),
        ("unmoved_calm", "unmoved, calm", timings.unmoved_calm),
        ("round_trip", "idle round trip", round_trip),
    ] {
        let percentiles = latencies.percentiles();
        report.json[field] = json!(percentiles);
        report.table.row(&[&label, &percentiles]);
    }
    Ok(report)
}

/// Times health checks, before there is any traffic.
async fn time_round_trips(client: Client) -> Result<Latencies> {
    let (admin, mut latencies) = (client.admin(), Latencies::default());
    for _ in 0..ROUND_TRIPS {
        let asked = Instant::now();
        admin.health().await?;
        latencies.add(asked.elapsed());
    }
    Ok(latencies)
}

/// Runs the member that stays, until the receiver of its arrivals is dropped.
async fn stay(
    group: Arc<Group>,
    mut member: Consumer,
    schedule: Schedule,
    arrived: UnboundedSender<Arrival>,
) -> Result<()> {
    loop {
        let (partition, index) = tokio::select! {
            handled = group.handle_next(&mut member) => handled?,
            () = arrived.closed() => return Ok(member.close().await?),
        };
        let _ = arrived.send(Arrival { partition, due: schedule.due(index), read: Instant::now() });
    }
}

struct Rejoiner {
    group: Arc<Group>,
    partitions: u32,
    arrivals: UnboundedReceiver<Arrival>,
}

impl Rejoiner {
    async fn run(mut self, times: u32) -> Result<Timings> {
        let mut timings = Timings::default();
        for _ in 0..times {
            with_timeout("a handover", self.join_and_leave(&mut timings)).await?;
        }
        Ok(timings)
    }

    async fn join_and_leave(&mut self, timings: &mut Timings) -> Result<()> {
        let (mut member, mut moved) = (self.group.join().await?, BTreeSet::new());
        while moved.len() < self.partitions as usize / 2 {
            moved.insert(self.group.handle_next(&mut member).await?.0);
        }
        let calm = Instant::now();
        while calm.elapsed() < CALM + MARGIN {
            self.group.handle_next(&mut member).await?;
        }
        let _not_done = next_record(&mut member).await?;
        moved.extend(member.assignment().iter().map(|it| it.partition));

        let closing = Instant::now();
        member.close().await?;
        timings.close.add(closing.elapsed());

        // Waiting until every partition has caught up counts each record that the handover delayed.
        let (mut taken_over, mut behind) = (None, BTreeSet::from_iter(0..self.partitions));
        while !behind.is_empty() {
            let Arrival { partition, due, read } =
                self.arrivals.recv().await.context("the other member has stopped")?;
            if moved.contains(&partition) {
                if read >= closing && taken_over.is_none() {
                    timings.handover.add(read - closing);
                    taken_over = Some(read);
                }
            } else if due >= closing {
                timings.unmoved_during.add(read - due);
            } else if (calm..calm + CALM).contains(&due) {
                timings.unmoved_calm.add(read - due);
            }
            if taken_over.is_some_and(|taken_over| due >= taken_over) {
                behind.remove(&partition);
            }
        }
        Ok(())
    }
}
