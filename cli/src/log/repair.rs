//! `tidelog log repair`. It asks for no confirmation, because it removes nothing that is still
//! readable.

use anyhow::{Context, Result};
use tidelog_broker::offline::Folder;

use super::findings;
use crate::report::Printer;

pub fn run(folder: Folder, printer: Printer) -> Result<()> {
    let report = folder.repair().context("the repair did not finish, and can be run again")?;
    findings::print(&report, true, printer)
}
