//! `tidelog txn abort`. It does not ask: no reader was promised these records, and their producer
//! is told, as it would be of a timeout.

use anyhow::Result;
use tidelog_client::{Admin, TransactionState};

use super::summary::to_full_json;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn abort teller-1")]
pub struct Args {
    /// The transactional id
    id: String,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let mut status = admin.abort_transaction(&args.id).await?;
    status.state = TransactionState::Aborted;
    let text = format!(
        "aborted transaction {} of {:?}, which had {} and {}\n",
        status.number,
        status.id,
        human::count(status.partitions.len() as u64, "partition"),
        human::count(status.bookmarks.len() as u64, "bookmark")
    );
    printer.print(to_full_json(&status), text)
}
