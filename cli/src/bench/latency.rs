//! `tidelog bench latency`: from the moment that a record was due to be sent to the moment that a
//! consumer has it. A record's stamp gives its place in the schedule.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tidelog_client::{Client, Consumer, NewRecord, Position, Source};

use super::group_bench::next_record;
use super::load::Load;
use super::report::{Latencies, Report};
use super::schedule::Schedule;
use super::stamp::{HEADER, Run};

const DEFAULT_RECORDS: u64 = 10_000;
const DEFAULT_RATE: NonZeroU64 = NonZeroU64::new(1000).unwrap();
/// Lets the consumer connect before the first record is due.
const HEAD_START: Duration = Duration::from_millis(100);
/// How long the consumer may still take once everything is stored.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(client: &Client, load: &Load) -> Result<Report> {
    let records = load.records.map_or(DEFAULT_RECORDS, NonZeroU64::get);
    let before = load.offsets_used(client).await?;
    let (producer, mut values) = (load.producer(client), load.values()?);
    let source = Source::topic(&load.topic).start_at(Position::End);
    let consumer = client.consumer().subscribe(source).build().await?;

    let (run, start) = (Run::random(), Instant::now() + HEAD_START);
    let mut schedule = Schedule::new(start, load.rate.unwrap_or(DEFAULT_RATE));
    let reader = tokio::spawn(read(consumer, run, records, schedule));
    for index in 0..records {
        let stamp = run.stamp(index);
        let headers = [(HEADER, Some(&stamp[..]))];
        schedule.wait(index);
        producer.send(values.fill(NewRecord::new(&load.topic).headers(&headers))).await?;
    }
    producer.close().await?;
    load.check_stored(client, before, records, 0).await?;
    let (latencies, end) = tokio::time::timeout(READ_TIMEOUT, reader)
        .await
        .context("every record was stored, but not every record could be read")???;
    Ok(Report::new(records, values.bytes, end - start, "end to end", latencies))
}

/// Times the records of `run`, and also returns the time at which the last one arrived.
async fn read(
    mut consumer: Consumer,
    run: Run,
    mut left: u64,
    schedule: Schedule,
) -> Result<(Latencies, Instant)> {
    let mut latencies = Latencies::default();
    while left > 0 {
        let record = next_record(&mut consumer).await?;
        if let Some(index) = run.index_of(&record) {
            latencies.add(schedule.due(index).elapsed());
            left -= 1;
        }
    }
    Ok((latencies, Instant::now()))
}
