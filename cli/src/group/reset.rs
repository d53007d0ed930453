//! `tidelog group reset`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::confirm::Confirm;
use crate::connection::Connection;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group reset billing --yes")]
pub struct Args {
    /// The group
    group: String,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let (admin, name) = (connection.connect().await?.admin(), &args.group);
    let bookmarks = super::bookmarks_to_delete(&admin, name).await?;
    args.confirm.ask(&format!(
        "delete {} of group {name:?}, so that it reads from the start again",
        human::count(bookmarks, "bookmark")
    ))?;
    printer.print(&Reset { name, bookmarks: admin.delete_group(name, &[]).await? })
}

#[derive(Serialize)]
struct Reset<'a> {
    name: &'a str,
    bookmarks: u64,
}

impl fmt::Display for Reset<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, bookmarks) = (self.name, human::count(self.bookmarks, "bookmark"));
        writeln!(f, "deleted {bookmarks}; group {name:?} will read from the start")
    }
}
