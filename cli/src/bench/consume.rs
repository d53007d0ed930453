//! `tidelog bench consume`. The time runs from subscribing to the last record.

use std::future::poll_fn;
use std::num::NonZeroU64;
use std::task::Poll;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tidelog_client::{Client, Consumer, Position, Source};

use super::load::{Load, clients};
use super::report::{Latencies, Report};
use super::schedule::Schedule;
use crate::report::human;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub load: Load,
    /// Have this many consumers each read the records, and report their total
    #[arg(long, value_name = "N", conflicts_with = "rate", value_parser = clients())]
    consumers: Option<u16>,
}

pub async fn run(client: &Client, Args { load, consumers }: &Args) -> Result<Report> {
    let topic = &load.topic;
    let partitions = client.admin().describe_topic(topic).await?.partitions;
    let held = partitions.into_iter().map(|state| state.error.map_or(Ok(state.records), Err));
    let held = held.sum::<Result<u64, _>>()?;
    let records = load.records.map_or(held.max(1), Into::into);
    ensure!(
        records <= held,
        "topic {topic:?} holds {}, which is too few; run `tidelog bench produce {topic}` first",
        human::count(held, "record")
    );
    let count = consumers.unwrap_or(1);
    let subscribe =
        |_| client.consumer().subscribe(Source::topic(topic).until(Position::End)).build();
    let mut consumers = try_join_all((0..count).map(subscribe)).await?;

    let start = Instant::now();
    let read = |consumer| read(consumer, topic.clone(), records, load.rate);
    let own = read(consumers.pop().expect("there is at least one"));
    let others = try_join_all(consumers.into_iter().map(|it| tokio::spawn(read(it))));
    let (mut bytes, mut waits) = own.await?;
    for outcome in others.await? {
        let (more_bytes, more_waits) = outcome?;
        bytes += more_bytes;
        waits.absorb(&more_waits);
    }
    let (elapsed, total) = (start.elapsed(), records * u64::from(count));
    waits.pad_to(total);
    Ok(Report::new(total, bytes, elapsed, "waited", waits))
}

/// Returns the size of the values, and the waits for those that were not there yet.
async fn read(
    mut consumer: Consumer,
    topic: String,
    records: u64,
    rate: Option<NonZeroU64>,
) -> Result<(u64, Latencies)> {
    let (mut waits, mut bytes) = (Latencies::default(), 0);
    let (mut schedule, mut read, mut asked) =
        (rate.map(|rate| Schedule::new(Instant::now(), rate)), 0, None);
    let reading = poll_fn(|cx| {
        while read < records {
            if let Some(schedule) = &mut schedule {
                schedule.wait(read);
            }
            // Nearly every record is there already, and costs no look at the clock.
            let Poll::Ready(next) = consumer.poll_next_unpin(cx) else {
                asked.get_or_insert_with(Instant::now);
                return Poll::Pending;
            };
            let Some(record) = next.transpose()? else { break };
            if let Some(asked) = asked.take() {
                waits.add(asked.elapsed());
            }
            bytes += record.value().map_or(0, <[u8]>::len) as u64;
            read += 1;
        }
        Poll::Ready(anyhow::Ok(()))
    });
    reading.await?;
    ensure!(
        read == records,
        "topic {topic:?} ended after {read} of {records} records; did some expire?"
    );
    Ok((bytes, waits))
}
