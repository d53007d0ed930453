//! `tidelog txn describe`.

use anyhow::Result;
use tidelog_client::{Admin, PendingBookmark};

use super::summary::{open_for, to_full_json};
use crate::report::{Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn describe teller-1
  tidelog txn describe teller-1 --json | jq .partitions")]
pub struct Args {
    /// The transactional id
    id: String,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let status = admin.describe_transaction(&args.id).await?;
    let mut facts = Table::default();
    facts.row(&[&"id", &status.id]).row(&[&"number", &status.number]);
    facts.row(&[&"state", &status.state.as_str()]);
    facts.row(&[&"open for", &optional(open_for(&status).map(human::duration))]);
    facts.row(&[&"timeout", &human::duration(status.timeout)]);
    facts.row(&[&"producer", &format!("{}, epoch {}", status.producer_id, status.producer_epoch)]);
    let mut partitions = Table::with_header(&["TOPIC", "PARTITION"]);
    for it in &status.partitions {
        partitions.row(&[&it.topic, &it.partition]);
    }
    let mut bookmarks = Table::with_header(&["GROUP", "TOPIC", "PARTITION", "PENDING-BOOKMARK"]);
    for PendingBookmark { group, bookmark, .. } in &status.bookmarks {
        bookmarks.row(&[group, &bookmark.topic, &bookmark.partition, &bookmark.offset.0]);
    }
    let text = format!("{facts}{}{}", partitions.section(), bookmarks.section());
    printer.print(to_full_json(&status), text)
}
