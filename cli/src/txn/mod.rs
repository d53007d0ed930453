//! `tidelog txn`.

mod abort;
mod describe;
mod list;
mod summary;

use anyhow::Result;

use crate::connection::Connection;
use crate::report::Printer;
pub use summary::{open_for, to_json};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn list
  tidelog txn abort teller-1")]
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
    /// List the transactional ids, each with its latest transaction
    List(list::Args),
    /// Print an id's latest transaction, and what waits for its outcome
    Describe(describe::Args),
    /// Abort an id's open transaction, so that readers can go on
    Abort(abort::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::List(args) => list::run(args, &connection, printer).await,
        Verb::Describe(args) => describe::run(args, &connection, printer).await,
        Verb::Abort(args) => abort::run(args, &connection, printer).await,
    }
}
