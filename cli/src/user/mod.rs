//! `tidelog user`.

mod alter;
mod create;
mod delete;
mod list;
mod passwd;
mod password;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog user create admin --admin
  tidelog user list --user admin")]
pub enum Verb {
    /// Make a user; the first must be an admin, and from then on a login is needed
    Create(create::Args),
    /// List the users
    #[command(after_help = "\
Examples:
  tidelog user list
  tidelog user list --json | jq -r '.[].name'")]
    List,
    /// Change a user's password, or reset it in a stopped broker's data folder
    Passwd(passwd::Args),
    /// Change a user's quotas, or whether it is an admin
    Alter(alter::Args),
    /// Delete a user, with its grants and tokens
    Delete(delete::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    match verb {
        Verb::Create(args) => create::run(args, &connection.admin().await?, printer).await,
        Verb::List => list::run(&connection.admin().await?, printer).await,
        Verb::Passwd(args) => passwd::run(args, &connection, printer).await,
        Verb::Alter(args) => alter::run(args, &connection.admin().await?, printer).await,
        Verb::Delete(args) => delete::run(args, &connection.admin().await?, printer).await,
    }
}
