//! `tidelog topic list`.

use anyhow::Result;

use super::settings::POLICY;
use super::summary::Summary;
use crate::connection::Connection;
use crate::report::{Printer, Table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic list
  tidelog topic list --json | jq -r '.[].name'")]
pub struct Args {}

pub async fn run(connection: &Connection, printer: Printer) -> Result<()> {
    let topics = connection.connect().await?.admin().list_topics().await?;
    let topics = Vec::from_iter(topics.into_iter().map(Summary::from));
    let mut table = Table::with_header(&["NAME", "PARTITIONS", "TTL", "CLEANUP", "DURABILITY"]);
    for topic in &topics {
        let [ttl, policy, durability] = match topic.has_settings() {
            true => [topic.ttl(), topic.setting(POLICY), topic.setting("durability")],
            false => ["-"; 3].map(String::from),
        };
        table.row(&[&topic.name, &topic.partition_count, &ttl, &policy, &durability]);
    }
    printer.print_either(topics, table)
}
