//! `tidelog bench`: measures a broker through the same client that applications use.
//!
//! A figure is printed only if every record was stored or read. Byte rates count values alone.

mod consume;
mod latency;
mod load;
mod pace;
mod produce;
mod report;

use anyhow::Result;
use tidelog_client::{Client, NewTopic};

use crate::connection::Connection;
use crate::exit;
use crate::report::{Printer, human};
use load::Load;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog bench produce trial --records 1000000 --size 1KiB
  tidelog bench consume trial
  tidelog bench latency trial --rate 5000 --json")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Send random records; the percentiles are from sending to acknowledgement
    #[command(after_help = "\
Examples:
  tidelog bench produce trial --records 10000000 --size 100
  tidelog bench produce trial --size 1KiB --acks 0 -z lz4 --json")]
    Produce(Load),
    /// Read a topic from its start; the percentiles are the wait for each record
    #[command(after_help = "\
A missing topic is made and filled first. Only that uses --size, --acks, -z and --batch-bytes.

Example:
  tidelog bench consume trial --records 1000000")]
    Consume(Load),
    /// Send at a fixed rate; the percentiles are from when a record was due to when it is read
    #[command(after_help = "\
Example:
  tidelog bench latency trial --rate 5000 --records 50000")]
    Latency(Load),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    let (Verb::Produce(load) | Verb::Consume(load) | Verb::Latency(load)) = &verb;
    let client = connection.connect().await?;
    let created = make_if_missing(&client, &load.topic).await?;
    let report = match &verb {
        Verb::Produce(_) => produce::run(&client, load).await?,
        Verb::Latency(_) => latency::run(&client, load).await?,
        Verb::Consume(_) => {
            if created {
                let filled = produce::run(&client, &Load { rate: None, ..load.clone() }).await?;
                exit::note(format_args!(
                    "filled it with {}",
                    human::count(filled.records, "record")
                ));
            }
            consume::run(&client, load).await?
        }
    };
    printer.print(&report)
}

async fn make_if_missing(client: &Client, name: &str) -> Result<bool> {
    let made = client.admin().create_topic(NewTopic::new(name).if_not_exists(true)).await?;
    if made.created {
        let durability = made.topic.settings.get("durability").map_or("", String::as_str);
        exit::note(format_args!(
            "created topic {name:?} with {} and durability={durability}",
            human::count(made.topic.partitions, "partition")
        ));
    }
    Ok(made.created)
}
