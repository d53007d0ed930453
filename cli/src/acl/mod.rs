//! `tidelog acl`.

mod deny;
mod grant;
mod list;
mod revoke;
mod rule;

use anyhow::Result;

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl grant billing read --topic 'orders-*'
  tidelog acl grant billing read --group billing
  tidelog acl deny billing admin --topic orders-payroll
  tidelog acl list")]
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
    /// Give a user a right
    Grant(grant::Args),
    /// Deny a user a right, whatever other rules allow
    Deny(deny::Args),
    /// Remove a rule, which also ends the streams that need it
    Revoke(revoke::Args),
    /// List the rules
    List(list::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::Grant(args) => grant::run(args, &connection, printer).await,
        Verb::Deny(args) => deny::run(args, &connection, printer).await,
        Verb::Revoke(args) => revoke::run(args, &connection, printer).await,
        Verb::List(args) => list::run(args, &connection, printer).await,
    }
}
