//! `tidelog bench commit`: transactions of one record each, with only one under way at a time.

use std::num::NonZeroU64;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use tidelog_client::{Client, NewRecord, TransactionalProducer};

use super::load;
use super::report::{Latencies, Report};
use super::values::Values;

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which is made if it is missing; records sent to it stay there
    pub topic: String,
    /// How many transactions
    #[arg(long, value_name = "N", default_value = "1000")]
    records: NonZeroU64,
    /// The size of each value, such as 100 or 1KiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = load::size)]
    size: usize,
}

/// A transactional id that no other run has.
pub fn fresh_id() -> String {
    format!("bench-{:016x}", fastrand::u64(..))
}

pub async fn run(client: &Client, args: &Args) -> Result<Report> {
    let mut producer = client.producer_builder().transactional(fresh_id()).await?;
    let measured = measure(&mut producer, args).await;
    let closed = producer.close().await;
    measured.and_then(|measured| Ok(closed.map(|()| measured)?))
}

async fn measure(producer: &mut TransactionalProducer, args: &Args) -> Result<Report> {
    let (records, mut values) = (args.records.get(), Values::random(args.size, None));
    let (mut whole, mut commit) = (Latencies::default(), Latencies::default());
    let start = Instant::now();
    for done in 0..records {
        let transact = async {
            let began = Instant::now();
            let transaction = producer.begin().await?;
            transaction.send(values.fill(NewRecord::new(&args.topic))).await?;
            transaction.flush().await?;
            let acknowledged = Instant::now();
            transaction.commit().await.map(|()| (began, acknowledged, Instant::now()))
        };
        let (began, acknowledged, committed) =
            transact.await.with_context(|| format!("stopped after {done} of {records} commits"))?;
        whole.add(committed - began);
        commit.add(committed - acknowledged);
    }

    let mut report = Report::new(records, values.bytes, start.elapsed(), "transaction", whole);
    let commit = commit.percentiles();
    report.add_fields(json!({ "commit_p50_us": commit.p50_us, "commit_p99_us": commit.p99_us }));
    report.table.row(&[&"commit alone", &commit]);
    Ok(report)
}
