//! The flags of `tidelog produce`.

use std::path::PathBuf;
use std::time::Duration;

use tidelog_client::{Acks, Compression};

use super::template::Template;
use crate::connection::Connection;
use crate::input;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  echo hello | tidelog produce greetings
  tidelog produce flights --file samples/flights.csv --key-field tailnum --time-field scheduled
  tidelog produce people --file people.csv --text zip --encoding windows-1250
  tidelog produce orders --file orders.jsonl --atomic
  echo alice: | tidelog produce users -K : -Z
  tidelog consume orders --json -e | tidelog produce orders-copy --format records")]
pub struct Args {
    /// The topic, which must exist
    pub topic: String,

    /// Read this file, which may be gzipped, instead of standard input
    #[arg(long)]
    pub file: Option<PathBuf>,

    /// How to compress batches: none, lz4, zstd, snappy or gzip
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    pub compression: Compression,

    /// When a record counts as stored: with 1 or all, once it is as durable as the topic
    /// promises; with 0, once it is written
    #[arg(long, default_value = "all", value_parser = crate::sink::acks())]
    pub acks: Acks,

    #[command(flatten)]
    pub transaction: TransactionFlags,

    #[command(flatten)]
    pub template: Template,

    #[command(flatten)]
    pub input: input::Options,

    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Args)]
#[group(id = "transaction")]
pub struct TransactionFlags {
    /// Store the whole input or none of it, in one transaction
    #[arg(long, conflicts_with = "acks")]
    pub atomic: bool,

    /// How long that may take [default: the broker's transactions.timeout]
    #[arg(long, value_name = "DURATION", requires = "atomic",
        value_parser = tidelog_config::units::parse_duration)]
    pub txn_timeout: Option<Duration>,

    /// Its transactional id, so that a second run aborts what a killed one left open [default: a
    /// new one]
    #[arg(long, value_name = "ID", requires = "atomic")]
    pub txn_id: Option<String>,
}
