//! `tidelog topic`.

mod alter;
mod compact;
mod create;
mod delete;
mod describe;
mod list;
mod settings;
mod summary;
mod trim;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog topic create orders -p 6 --ttl 30d
  tidelog topic describe orders")]
pub enum Verb {
    /// Make a topic, and print its settings
    Create(create::Args),
    /// List the topics
    #[command(after_help = "\
Examples:
  tidelog topic list
  tidelog topic list --json | jq -r '.[].name'")]
    List,
    /// Print a topic's settings and what each partition holds
    Describe(describe::Args),
    /// Change a topic's settings or its number of copies, or add partitions
    Alter(alter::Args),
    /// Delete topics, with their records and bookmarks
    Delete(delete::Args),
    /// Delete a topic's oldest records
    Trim(trim::Args),
    /// Keep only each key's latest value, and return when that is done
    Compact(compact::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    match verb {
        Verb::Create(args) => create::run(args, &connection, printer).await,
        Verb::List => list::run(&connection.admin().await?, printer).await,
        Verb::Describe(args) => describe::run(args, &connection.connect().await?, printer).await,
        Verb::Alter(args) => alter::run(args, &connection.admin().await?, printer).await,
        Verb::Delete(args) => delete::run(args, &connection.admin().await?, printer).await,
        Verb::Trim(args) => trim::run(args, &connection.admin().await?, printer).await,
        Verb::Compact(args) => compact::run(args, &connection.admin().await?, printer).await,
    }
}
