//! `tidelog bench get`. The look-ups are made one after another, for keys picked at random.

use std::num::NonZeroU64;
use std::time::Instant;

use anyhow::{Context, Result};
use tidelog_client::Client;

use super::report::{Latencies, Report};

#[derive(clap::Args)]
pub struct Args {
    /// A compacted topic that `bench produce --keys` has filled
    topic: String,
    /// How many keys that gave it
    #[arg(long, value_name = "N")]
    keys: NonZeroU64,
    /// How many look-ups
    #[arg(long, value_name = "N", default_value = "2000")]
    records: NonZeroU64,
}

pub async fn run(client: &Client, Args { topic, keys, records }: &Args) -> Result<Report> {
    let (start, mut times, mut bytes) = (Instant::now(), Latencies::default(), 0);
    for _ in 0..records.get() {
        let (key, asked) = (fastrand::u64(..keys.get()), Instant::now());
        let record = client.get(topic, key.to_be_bytes()).await?;
        times.add(asked.elapsed());
        let record = record.with_context(|| {
            format!(
                "key {key} has no value; run `tidelog bench produce {topic} --keys {keys}` first"
            )
        })?;
        bytes += record.value().map_or(0, <[u8]>::len) as u64;
    }
    Ok(Report::new(records.get(), bytes, start.elapsed(), "looked up", times))
}
