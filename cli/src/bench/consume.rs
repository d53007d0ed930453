//! `tidelog bench consume`. The time runs from subscribing to the last record.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use tidelog_client::{Client, Position, Source};

use super::load::Load;
use super::pace::Pace;
use super::report::{Latencies, Report};
use crate::report::human;

pub async fn run(client: &Client, load: &Load) -> Result<Report> {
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
    let source = Source::topic(topic).until(Position::End);
    let mut consumer = client.consumer().subscribe(source).build().await?;

    let (start, mut waits, mut bytes) = (Instant::now(), Latencies::default(), 0);
    let mut pace = load.rate.map(|rate| Pace::new(start, rate));
    for index in 0..records {
        if let Some(pace) = &mut pace {
            pace.wait(index);
        }
        // Nearly every record is there already, and costs no look at the clock.
        let mut next = consumer.next().now_or_never();
        if next.is_none() {
            let asked = Instant::now();
            next = Some(consumer.next().await);
            waits.add(asked.elapsed());
        }
        let Some(record) = next.flatten() else {
            anyhow::bail!(
                "topic {topic:?} ended after {index} of {records} records; did some expire?"
            );
        };
        bytes += record?.value().map_or(0, <[u8]>::len) as u64;
    }
    let elapsed = start.elapsed();
    waits.pad_to(records);
    Ok(Report::new(records, bytes, elapsed, "waited", waits))
}
