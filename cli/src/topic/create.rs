//! `tidelog topic create`.

use anyhow::Result;
use tidelog_client::{CreatedTopic, NewTopic};

use super::settings::SettingFlags;
use super::summary;
use crate::connection::Connection;
use crate::exit;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic create orders -p 6 --ttl 30d
  tidelog topic create payments -r 5
  tidelog topic create prices --compact
  tidelog topic create metrics -c retention.bytes=10GiB -c durability=async")]
pub struct Args {
    /// The name: letters, digits, '.', '_' and '-'
    name: String,
    /// How many partitions; the broker has a default
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// How many copies of each partition [default: 3, or one on each node while there are fewer]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    replicas: Option<u32>,
    /// Keep each key's latest value, for ever unless --ttl is given too
    #[arg(long)]
    compact: bool,
    #[command(flatten)]
    settings: SettingFlags,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let mut new = NewTopic::new(&args.name).if_not_exists(args.if_not_exists);
    if let Some(count) = args.partitions {
        new = new.partitions(count);
    }
    if let Some(count) = args.replicas {
        new = new.replicas(count);
    }
    for (key, value) in args.settings.for_new_topic(args.compact)? {
        new = new.set(key, value);
    }
    let admin = connection.admin().await?;
    let CreatedTopic { topic, created, .. } = admin.create_topic(new).await?;
    if created {
        exit::note(format_args!("created topic {:?}", topic.name));
        args.settings.warn_of_ineffective_limits(&topic);
    } else {
        exit::note(format_args!("topic {:?} exists already, and is left as it is", topic.name));
    }
    printer.print(summary::to_json(&topic, [("created", created.into())]), summary::to_text(&topic))
}
