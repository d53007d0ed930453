//! `tidelog acl`.

mod deny;
mod grant;
mod list;
mod revoke;
mod rule;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog acl grant billing read --topic 'orders-*'
  tidelog acl grant billing read --group billing
  tidelog acl deny billing admin --topic orders-payroll
  tidelog acl list")]
pub enum Verb {
    /// Give a user a right
    Grant(grant::Args),
    /// Deny a user a right, whatever other rules allow
    Deny(deny::Args),
    /// Remove a rule, which also ends the streams that need it
    Revoke(revoke::Args),
    /// List the rules
    List(list::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let admin = connection.admin().await?;
    match verb {
        Verb::Grant(args) => grant::run(args, &admin, printer).await,
        Verb::Deny(args) => deny::run(args, &admin, printer).await,
        Verb::Revoke(args) => revoke::run(args, &admin, printer).await,
        Verb::List(args) => list::run(args, &admin, printer).await,
    }
}
