//! `tidelog token`.

mod create;
mod list;
mod revoke;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::Token;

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

#[derive(Serialize)]
struct Summary {
    id: String,
    user: String,
    note: String,
    create_time: i64,
    expire_time: Option<i64>,
    /// Only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl From<Token> for Summary {
    fn from(Token { id, user, note, create_time, expire_time, .. }: Token) -> Summary {
        Summary {
            id,
            user,
            note,
            create_time: create_time.0,
            expire_time: expire_time.map(|it| it.0),
            token: None,
        }
    }
}
