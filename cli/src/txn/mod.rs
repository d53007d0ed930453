//! `tidelog txn`.

mod abort;
mod describe;
mod list;
mod summary;

use anyhow::Result;

use crate::noun::Noun;
pub use summary::{open_for, to_json};

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog txn list
  tidelog txn abort teller-1")]
pub enum Verb {
    /// List the transactional ids, each with its latest transaction
    List(list::Args),
    /// Print an id's latest transaction, and what waits for its outcome
    Describe(describe::Args),
    /// Abort an id's open transaction, so that readers can go on
    Abort(abort::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let admin = connection.admin().await?;
    match verb {
        Verb::List(args) => list::run(args, &admin, printer).await,
        Verb::Describe(args) => describe::run(args, &admin, printer).await,
        Verb::Abort(args) => abort::run(args, &admin, printer).await,
    }
}
