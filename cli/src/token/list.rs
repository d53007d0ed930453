//! `tidelog token list`.

use anyhow::Result;

use super::Summary;
use crate::connection::Connection;
use crate::report::{Listing, Printer, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog token list
  tidelog token list --json | jq -r '.[].id'")]
pub struct Args {}

pub async fn run(_: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let tokens = connection.connect().await?.admin().list_tokens().await?;
    let header = ["ID", "USER", "CREATED", "EXPIRES", "NOTE"];
    printer.print(&Listing::new(tokens.into_iter().map(Summary::from), header, |it| {
        [
            it.id.clone(),
            it.user.clone(),
            human::time(it.create_time),
            optional(it.expire_time.map(human::time)),
            it.note.clone(),
        ]
    }))
}
