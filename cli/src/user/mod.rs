//! `tidelog user`.

mod alter;
mod create;
mod delete;
mod list;
mod passwd;
mod password;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::User;

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog user create admin --admin
  tidelog user list --user admin")]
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
    /// Make a user; the first must be an admin, and from then on a login is needed
    Create(create::Args),
    /// List the users
    List(list::Args),
    /// Change a user's password, or reset it in a stopped broker's data folder
    Passwd(passwd::Args),
    /// Change a user's quotas, or whether it is an admin
    Alter(alter::Args),
    /// Delete a user, with its grants and tokens
    Delete(delete::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::Create(args) => create::run(args, &connection, printer).await,
        Verb::List(args) => list::run(args, &connection, printer).await,
        Verb::Passwd(args) => passwd::run(args, &connection, printer).await,
        Verb::Alter(args) => alter::run(args, &connection, printer).await,
        Verb::Delete(args) => delete::run(args, &connection, printer).await,
    }
}

#[derive(Serialize)]
struct Summary {
    name: String,
    admin: bool,
    has_password: bool,
    produce_rate: Option<u64>,
    fetch_rate: Option<u64>,
}

impl From<User> for Summary {
    fn from(User { name, admin, has_password, produce_rate, fetch_rate, .. }: User) -> Summary {
        Summary { name, admin, has_password, produce_rate, fetch_rate }
    }
}
