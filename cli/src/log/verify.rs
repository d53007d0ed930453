//! `tidelog log verify`. It changes nothing, and fails if it finds damage.

use std::path::Path;

use anyhow::{Result, ensure};
use tidelog_broker::offline::Folder;

use super::findings::Findings;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog log verify --data-dir /var/lib/tidelog
  tidelog log verify --json | jq .damage")]
pub struct Args {}

pub fn run(folder: &Folder, path: &Path, printer: Printer) -> Result<()> {
    let report = folder.verify()?;
    printer.print(&Findings::new(&report, false))?;
    ensure!(
        report.damage.is_empty(),
        "the folder is damaged; put back a good copy of each file if you have one, and then run \
         `tidelog log repair --data-dir {}`",
        path.display()
    );
    Ok(())
}
