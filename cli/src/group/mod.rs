//! `tidelog group`.

mod contents;
mod delete;
mod describe;
mod list;
mod reset;
mod seek;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog group describe billing
  tidelog group seek billing orders --to @-1h")]
pub enum Verb {
    /// List the groups
    #[command(after_help = "\
Examples:
  tidelog group list
  tidelog group list --json | jq -r '.[].name'")]
    List,
    /// Print a group's members, and how far it is behind in each partition
    Describe(describe::Args),
    /// Delete groups
    Delete(delete::Args),
    /// Delete a group's bookmarks and any stream job's state, so that it reads from the start again
    Reset(reset::Args),
    /// Move a group's bookmarks on one topic
    Seek(seek::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let admin = connection.admin().await?;
    match verb {
        Verb::List => list::run(&admin, printer).await,
        Verb::Describe(args) => describe::run(args, &admin, printer).await,
        Verb::Delete(args) => delete::run(args, &admin, printer).await,
        Verb::Reset(args) => reset::run(args, &admin, printer).await,
        Verb::Seek(args) => seek::run(args, &admin, printer).await,
    }
}
