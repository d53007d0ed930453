//! `tidelog token`.

mod create;
mod list;
mod revoke;

use anyhow::Result;

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  export TIDELOG_TOKEN=$(tidelog token create billing --user admin)
  tidelog token list")]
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
    /// Make a token that has a user's rights, and print it
    Create(create::Args),
    /// List the tokens, without their secrets
    List(list::Args),
    /// Revoke a token, which also ends the streams that use it
    Revoke(revoke::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::Create(args) => create::run(args, &connection, printer).await,
        Verb::List(args) => list::run(args, &connection, printer).await,
        Verb::Revoke(args) => revoke::run(args, &connection, printer).await,
    }
}
