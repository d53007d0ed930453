//! The flags that describe a run, and the records that it sends.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;
use tidelog_client::{Acks, Client, Compression, Position, Producer, ProducerBuilder};

use super::values::{MAX_BYTES, Values};
use crate::exit;
use crate::report::human;

/// How long acknowledged records may take to become readable, as they do with `--acks 0`.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, clap::Args)]
pub struct Load {
    /// The topic, which is made if it is missing; records sent to it stay there
    pub topic: String,
    /// How many records [default: 1000000 to produce, all to consume, 10000 for latency]
    #[arg(long, value_name = "N")]
    pub records: Option<NonZeroU64>,
    /// The size of each value, such as 100 or 1KiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = size)]
    pub size: usize,
    /// Take the values from this file's lines, in turn, and not at random
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    pub values: Option<PathBuf>,
    /// Give the records this many different keys of 8 binary bytes, in turn [default: no keys]
    #[arg(long, value_name = "N")]
    pub keys: Option<NonZeroU64>,
    /// Records a second [default: no limit, but 1000 for latency]
    #[arg(long, value_name = "N")]
    pub rate: Option<NonZeroU64>,
    /// What an acknowledgement waits for: 0 for the write, 1 or all for the topic's durability
    #[arg(long, default_value = "all", value_parser = crate::sink::acks())]
    pub acks: Acks,
    /// Compress with none, lz4, zstd, snappy or gzip; random values show only what that costs
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    pub compression: Compression,
    /// The size at which a batch is full [default: about 1MiB]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    pub batch_bytes: Option<usize>,
    /// How much the producer may hold unanswered [default: 64MiB]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    pub buffer_bytes: Option<usize>,
    /// Do not number the batches, to see what idempotence costs
    #[arg(long)]
    pub no_idempotence: bool,
}

pub fn size(text: &str) -> Result<usize> {
    let bytes = tidelog_config::units::parse_size(text)?;
    ensure!(bytes <= MAX_BYTES, "the most is {}", human::bytes(MAX_BYTES));
    Ok(bytes as usize)
}

/// A number of producers or consumers.
pub fn clients() -> impl TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=5000)
}

impl Load {
    pub fn producer(&self, client: &Client) -> Producer {
        self.producer_builder(client).build()
    }

    pub fn producer_builder(&self, client: &Client) -> ProducerBuilder {
        let mut builder =
            client.producer_builder().stop_on_failure(true).idempotent(!self.no_idempotence);
        if let Some(bytes) = self.batch_bytes {
            builder = builder.batch_bytes(bytes);
        }
        if let Some(bytes) = self.buffer_bytes {
            builder = builder.buffer_bytes(bytes);
        }
        builder.acks(self.acks).compression(self.compression)
    }

    pub fn values(&self) -> Result<Values> {
        let values = match &self.values {
            Some(path) => Values::lines_of(path)?,
            None => Values::random(self.size, self.batch_bytes),
        };
        Ok(values.with_keys(self.keys, 0))
    }

    /// How many offsets the topic's partitions have used between them.
    pub async fn offsets_used(&self, client: &Client) -> Result<u64> {
        Ok(self.ends(client).await?.iter().sum())
    }

    async fn ends(&self, client: &Client) -> Result<Vec<u64>> {
        let ends = client.admin().list_offsets(&self.topic, &[], Position::End).await?;
        Ok(ends.iter().map(|end| end.offset.0).collect())
    }

    /// Checks that the topic has grown by `records` since it had used `before` offsets. Each of
    /// the `commits` takes an offset too, in every partition that it wrote to.
    pub async fn check_stored(
        &self,
        client: &Client,
        before: u64,
        records: u64,
        commits: u64,
    ) -> Result<()> {
        let (topic, started) = (&self.topic, Instant::now());
        loop {
            let ends = self.ends(client).await?;
            let stored = ends.iter().sum::<u64>().saturating_sub(before + commits);
            let most = records + commits * ends.len().saturating_sub(1) as u64;
            if stored > most {
                let others = human::count(stored - most, "other record");
                exit::note(format_args!("warning: topic {topic:?} also got {others} meanwhile"));
            }
            if stored >= records {
                return Ok(());
            }
            ensure!(
                started.elapsed() < SETTLE_TIMEOUT,
                "{records} records were acknowledged, but topic {topic:?} has only {stored} of them"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
