//! `tidelog topic compact`. It does not ask, since it only does sooner what the topic's policy says.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::Compaction;

use crate::connection::Connection;
use crate::report::{Printer, Table, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic compact prices")]
pub struct Args {
    /// The topic, whose cleanup.policy must include compact
    name: String,
}

pub async fn run(Args { name }: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let Compaction { records_before, records_after, bytes_before, bytes_after, .. } =
        connection.connect().await?.admin().compact_topic(&name).await?;
    printer.print(&Compacted { name, records_before, records_after, bytes_before, bytes_after })
}

#[derive(Serialize)]
struct Compacted {
    name: String,
    records_before: u64,
    records_after: u64,
    bytes_before: u64,
    bytes_after: u64,
}

impl fmt::Display for Compacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [size_before, size_after] = [self.bytes_before, self.bytes_after].map(human::bytes);
        Table::with_header(&["TOPIC", "OLD-RECORDS", "NEW-RECORDS", "OLD-SIZE", "NEW-SIZE"])
            .row(&[
                &self.name,
                &self.records_before,
                &self.records_after,
                &size_before,
                &size_after,
            ])
            .fmt(f)
    }
}
