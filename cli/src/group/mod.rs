//! `tidelog group`.

mod contents;
mod delete;
mod describe;
mod list;
mod reset;
mod seek;

use anyhow::Result;

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group describe billing
  tidelog group seek billing orders --to @-1h")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the groups
    List(list::Args),
    /// Print a group's members, and how far it is behind in each partition
    Describe(describe::Args),
    /// Delete groups
    Delete(delete::Args),
    /// Delete a group's bookmarks and any stream job's state, so that it reads from the start again
    Reset(reset::Args),
    /// Move a group's bookmarks on one topic
    Seek(seek::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::List(_) => list::run(&connection, printer).await,
        Verb::Describe(args) => describe::run(args, &connection, printer).await,
        Verb::Delete(args) => delete::run(args, &connection, printer).await,
        Verb::Reset(args) => reset::run(args, &connection, printer).await,
        Verb::Seek(args) => seek::run(args, &connection, printer).await,
    }
}
