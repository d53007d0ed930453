//! `tidelog group reset`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::DeletedGroup;

use super::belongings::{Belongings, in_words};
use crate::confirm::Confirm;
use crate::connection::Connection;
use crate::report::Printer;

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
    let found = Belongings::of(&admin, name).await?;
    args.confirm.ask(&format!(
        "delete {} of group {name:?}, so that it reads from the start again",
        in_words(found.bookmarks, &found.topics)
    ))?;
    let DeletedGroup { bookmarks, job_topics: topics, .. } = admin.reset_group(name).await?;
    printer.print(&Reset { name, bookmarks, topics })
}

#[derive(Serialize)]
struct Reset<'a> {
    name: &'a str,
    bookmarks: u64,
    topics: Vec<String>,
}

impl fmt::Display for Reset<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, deleted) = (self.name, in_words(self.bookmarks, &self.topics));
        writeln!(f, "deleted {deleted}; group {name:?} will read from the start")
    }
}
