//! `tidelog bench produce`. The time runs from the first send to the last acknowledgement or commit.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use tidelog_client::Client;

use super::commit::fresh_id;
use super::load::{Load, clients};
use super::report::{Latencies, Report};
use super::workload::{Sent, Workload};

const DEFAULT_RECORDS: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub mode: Mode,
}

#[derive(Default, clap::Args)]
pub struct Mode {
    /// Share the records among this many producers, each with its own connection, and without --keys its own partition
    #[arg(long, value_name = "N", conflicts_with_all = ["rate", "commit_interval"], value_parser = clients())]
    producers: Option<u16>,
    /// Wait for each record's acknowledgement before sending the next
    #[arg(long)]
    one_at_a_time: bool,
    /// Send in transactions, and commit each once it is this old, such as 100ms
    #[arg(long, value_name = "DURATION", conflicts_with_all = ["acks", "no_idempotence"],
          value_parser = tidelog_config::units::parse_duration)]
    commit_interval: Option<Duration>,
}

pub fn record_count(load: &Load) -> u64 {
    load.records.map_or(DEFAULT_RECORDS, NonZeroU64::get)
}

pub async fn run(client: &Client, load: &Load, mode: &Mode) -> Result<Report> {
    let records = record_count(load);
    let before = load.offsets_used(client).await?;
    let workload = Workload::new(load, records, mode.one_at_a_time)?;
    let sent = match (mode.producers, mode.commit_interval) {
        (Some(count), _) => share(client, load, workload, count.into()).await?,
        (None, None) => vec![workload.without_transactions(load.producer(client)).await?],
        (None, Some(interval)) => {
            let mut producer = load.producer_builder(client).transactional(fresh_id()).await?;
            let outcome = workload.in_transactions(&mut producer, interval).await;
            let closed = producer.close().await;
            vec![outcome.and_then(|sent| Ok(closed.map(|()| sent)?))?]
        }
    };
    load.check_stored(client, before, records, sent.iter().map(|it| it.commits).sum()).await?;

    let mut latencies = Latencies::default();
    sent.iter().for_each(|it| latencies.absorb(&it.latencies));
    let start = sent.iter().map(|it| it.time.start).min().unwrap_or_else(Instant::now);
    let end = sent.iter().map(|it| it.time.end).max().unwrap_or(start);
    let bytes = sent.iter().map(|it| it.bytes).sum();
    Ok(Report::new(records, bytes, end - start, "acknowledged", latencies))
}

async fn share(client: &Client, load: &Load, workload: Workload, count: u32) -> Result<Vec<Sent>> {
    let partitions = client.admin().describe_topic(&load.topic).await?.partitions.len() as u32;
    let tasks = (0..count).filter_map(|index| {
        let partition = (count > 1 && load.keys.is_none()).then_some(index % partitions);
        let part = workload.part(index.into(), count.into(), partition)?;
        Some(tokio::spawn(part.without_transactions(load.producer(client))))
    });
    try_join_all(tasks).await?.into_iter().collect()
}
