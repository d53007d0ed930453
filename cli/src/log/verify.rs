//! `tidelog log verify`. It changes nothing, and fails if it finds damage.

use std::path::Path;

use anyhow::{Result, ensure};
use tidelog_broker::offline::Folder;

use super::findings;
use crate::report::Printer;

pub fn run(folder: &Folder, path: &Path, printer: Printer) -> Result<()> {
    let report = folder.verify()?;
    findings::print(&report, false, printer)?;
    ensure!(
        report.damage.is_empty(),
        "the folder is damaged; put back a good copy of each file if you have one, and then run \
         `tidelog log repair --data-dir {}`",
        path.display()
    );
    Ok(())
}
