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

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic create orders -p 6 --ttl 30d
  tidelog topic describe orders")]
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
    /// Make a topic, and print its settings
    Create(create::Args),
    /// List the topics
    List(list::Args),
    /// Print a topic's settings and what each partition holds
    Describe(describe::Args),
    /// Change a topic's settings or add partitions
    Alter(alter::Args),
    /// Delete topics, with their records and bookmarks
    Delete(delete::Args),
    /// Delete a topic's oldest records
    Trim(trim::Args),
    /// Keep only each key's latest value, and return when that is done
    Compact(compact::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::Create(args) => create::run(args, &connection, printer).await,
        Verb::List(_) => list::run(&connection, printer).await,
        Verb::Describe(args) => describe::run(args, &connection, printer).await,
        Verb::Alter(args) => alter::run(args, &connection, printer).await,
        Verb::Delete(args) => delete::run(args, &connection, printer).await,
        Verb::Trim(args) => trim::run(args, &connection, printer).await,
        Verb::Compact(args) => compact::run(args, &connection, printer).await,
    }
}
