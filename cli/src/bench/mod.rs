//! `tidelog bench`: measures a broker through the same client that applications use.
//!
//! A figure is printed only if every record was stored or read. Byte rates count values alone.

mod commit;
mod consume;
mod filter;
mod get;
mod group_bench;
mod groups;
mod handover;
mod latency;
mod load;
mod produce;
mod report;
mod schedule;
mod stamp;
mod values;
mod workload;

use anyhow::Result;
use tidelog_client::{Client, NewTopic};

use crate::exit;
use crate::noun::Noun;
use crate::report::human;
use load::Load;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog bench produce trial --records 1000000 --size 1KiB
  tidelog bench consume trial
  tidelog bench latency trial --rate 5000 --json")]
pub enum Verb {
    /// Send random records; the percentiles are from sending to acknowledgement
    #[command(after_help = "\
Examples:
  tidelog bench produce trial --records 10000000 --size 100
  tidelog bench produce trial --size 1KiB --acks 0 -z lz4 --json
  tidelog bench produce trial --producers 64 --one-at-a-time
  tidelog bench produce trial --commit-interval 100ms")]
    Produce(produce::Args),
    /// Commit transactions of one record, one after another; the percentiles are from begin to commit
    #[command(after_help = "\
It also times the commit alone, which starts once the record is acknowledged.

Example:
  tidelog bench commit trial --records 5000 --json")]
    Commit(commit::Args),
    /// Read a topic from its start; the percentiles are the wait for each record
    #[command(after_help = "\
A missing topic is made and filled first. Only that uses the flags that describe records and batches.

Example:
  tidelog bench consume trial --records 1000000")]
    Consume(consume::Args),
    /// Send at a fixed rate; the percentiles are from when a record was due to when it is read
    #[command(after_help = "\
Example:
  tidelog bench latency trial --rate 5000 --records 50000")]
    Latency(Load),
    /// Have a member leave its group; the percentiles are until another reads its partitions
    #[command(after_help = "\
It also times the partitions that stay, during handovers and between them, and an idle round trip.

Example:
  tidelog bench handover moves --handovers 500 --json")]
    Handover(handover::Args),
    /// Fill many groups, which each read every record once; the percentiles are of joining
    #[command(after_help = "\
Each member has two connections, which count against the broker's limits.connections.

Example:
  tidelog bench groups crowd --groups 100 --members 10")]
    Groups(groups::Args),
    /// Read the records in which a field is above a number; the percentiles are the wait for each
    #[command(after_help = "\
Example:
  tidelog bench filter flights --field delay --above 180 --in-client")]
    Filter(filter::Args),
    /// Look up random keys, one after another; the percentiles are of a look-up
    #[command(after_help = "\
Example:
  tidelog bench get table --keys 1000000")]
    Get(get::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    if let Verb::Produce(produce::Args { load, .. })
    | Verb::Consume(consume::Args { load, .. })
    | Verb::Latency(load) = &verb
    {
        // A file that cannot be read must not leave a topic behind.
        load.values.iter().try_for_each(|_| load.values().map(drop))?;
    }
    let client = connection.connect().await?;
    match &verb {
        Verb::Produce(produce::Args { load, mode }) => {
            make_if_missing(&client, NewTopic::new(&load.topic)).await?;
            produce::run(&client, load, mode).await?.print(printer)
        }
        Verb::Commit(args) => {
            make_if_missing(&client, NewTopic::new(&args.topic)).await?;
            commit::run(&client, args).await?.print(printer)
        }
        Verb::Consume(args @ consume::Args { load, .. }) => {
            if make_if_missing(&client, NewTopic::new(&load.topic)).await? {
                let unlimited = Load { rate: None, ..load.clone() };
                produce::run(&client, &unlimited, &Default::default()).await?;
                let records = human::count(produce::record_count(load), "record");
                exit::note(format_args!("filled it with {records}"));
            }
            consume::run(&client, args).await?.print(printer)
        }
        Verb::Latency(load) => {
            make_if_missing(&client, NewTopic::new(&load.topic)).await?;
            latency::run(&client, load).await?.print(printer)
        }
        Verb::Handover(args) => {
            let topic = NewTopic::new(&args.topic).partitions(handover::PARTITIONS);
            make_if_missing(&client, topic).await?;
            handover::run(&client, args).await?.print(printer)
        }
        Verb::Filter(args) => filter::run(&client, args).await?.print(printer),
        Verb::Get(args) => get::run(&client, args).await?.print(printer),
        Verb::Groups(args) => {
            args.raise_file_limit()?;
            let topic = NewTopic::new(&args.topic).partitions(args.partitions());
            make_if_missing(&client, topic).await?;
            groups::run(&client, args, printer).await
        }
    }
}

async fn make_if_missing(client: &Client, topic: NewTopic) -> Result<bool> {
    let made = client.admin().create_topic(topic.if_not_exists(true)).await?;
    if made.created {
        let durability = made.topic.settings.get("durability").map_or("", String::as_str);
        exit::note(format_args!(
            "created topic {:?} with {} and durability={durability}",
            made.topic.name,
            human::count(made.topic.partitions, "partition")
        ));
    }
    Ok(made.created)
}
