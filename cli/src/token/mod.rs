//! `tidelog token`.

mod create;
mod list;
mod revoke;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  export TIDELOG_TOKEN=$(tidelog token create billing --user admin)
  tidelog token list")]
pub enum Verb {
    /// Make a token that has a user's rights, and print it
    Create(create::Args),
    /// List the tokens, without their secrets
    #[command(after_help = "\
Examples:
  tidelog token list
  tidelog token list --json | jq -r '.[].id'")]
    List,
    /// Revoke a token, which also ends the streams that use it
    Revoke(revoke::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let admin = connection.admin().await?;
    match verb {
        Verb::Create(args) => create::run(args, &admin, printer).await,
        Verb::List => list::run(&admin, printer).await,
        Verb::Revoke(args) => revoke::run(args, &admin, printer).await,
    }
}
