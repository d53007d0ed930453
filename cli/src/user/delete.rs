//! `tidelog user delete`.

use anyhow::Result;
use serde_json::json;

use crate::connection::Connection;
use crate::report::{Done, Printer};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog user delete billing")]
pub struct Args {
    /// The user, whose open connections are ended
    name: String,
    /// Accepted for the sake of scripts; this command never asks
    #[arg(short, long, hide = true)]
    yes: bool,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let name = &args.name;
    connection.connect().await?.admin().delete_user(name).await?;
    printer.print(&Done {
        fields: json!({ "name": name }),
        text: format!("deleted user {name:?}, with its grants and tokens"),
    })
}
