//! `tidelog log repair`. It asks for no confirmation, because it removes nothing that is still
//! readable.

use anyhow::{Context, Result};
use tidelog_broker::offline::Folder;

use super::findings::Findings;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog log repair --data-dir /var/lib/tidelog
  tidelog log repair --json | jq '.damage[].lost'")]
pub struct Args {}

pub fn run(folder: Folder, printer: Printer) -> Result<()> {
    let report = folder.repair().context("the repair did not finish, and can be run again")?;
    printer.print(&Findings::new(&report, true))
}
