//! `tidelog txn abort`. It does not ask: no reader was promised these records, and their producer
//! is told, as it would be of a timeout.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::TransactionState;

use super::describe::Description;
use crate::connection::Connection;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn abort teller-1")]
pub struct Args {
    /// The transactional id
    id: String,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let mut status = connection.connect().await?.admin().abort_transaction(&args.id).await?;
    status.state = TransactionState::Aborted;
    printer.print(&Aborted(status.into()))
}

#[derive(Serialize)]
struct Aborted(Description);

impl fmt::Display for Aborted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { summary, partitions, bookmarks } = &self.0;
        let partitions = human::count(partitions.len() as u64, "partition");
        let bookmarks = human::count(bookmarks.len() as u64, "bookmark");
        writeln!(
            f,
            "aborted transaction {} of {:?}, which had {partitions} and {bookmarks}",
            summary.number, summary.id
        )
    }
}
