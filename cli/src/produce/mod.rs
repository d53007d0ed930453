//! `tidelog produce`: one thread reads and parses the input, while another sends its records.
//!
//! However it ends, it waits for the broker's answers and says how many records were stored. A
//! file with an error stores nothing. At an error in a pipe, exactly the records before that line
//! are stored, unless `--atomic` makes them all or none.

mod atomic;
mod newest;
mod plain;
mod progress;
mod repeat;
mod session;
mod target;
mod template;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tidelog_client::{Acks, Compression};

use crate::connection::Connection;
use crate::input::{self, Source};
use session::Job;
use target::Target;
use template::Template;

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
    topic: String,

    /// Read this file, which may be gzipped, instead of standard input
    #[arg(long)]
    file: Option<PathBuf>,

    /// How to compress batches: none, lz4, zstd, snappy or gzip
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    compression: Compression,

    /// When a record counts as stored: with 1 or all, once it is as durable as the topic
    /// promises; with 0, once it is written
    #[arg(long, default_value = "all")]
    #[arg(value_parser = PossibleValuesParser::new(["0", "1", "all"]).map(acks))]
    acks: Acks,

    #[command(flatten)]
    atomic: atomic::Options,

    #[command(flatten)]
    template: Template,

    #[command(flatten)]
    input: input::Options,

    #[command(flatten)]
    connection: Connection,
}

fn acks(name: String) -> Acks {
    if name == "0" { Acks::None } else { Acks::All }
}

pub async fn run(args: Args) -> Result<()> {
    let format = args.input.format(args.file.as_deref())?;
    let source = Source::open(args.file.as_deref())?;
    let client = args.connection.connect().await?;

    // A mistake here should show at once, and not when a quiet pipe yields its first line.
    let target = Target::new(client.admin().topic(&args.topic).await?);
    target.check_partition(args.template.partition)?;
    let job = Job { source, format, target, client: client.clone() };

    let builder = client.producer_builder().acks(args.acks).compression(args.compression);
    match args.atomic.is_on() {
        true => atomic::run(job, &args, builder).await,
        false => plain::run(job, &args, builder).await,
    }
}
