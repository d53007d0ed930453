//! `tidelog user list`.

use anyhow::Result;

use super::Summary;
use crate::connection::Connection;
use crate::report::{Listing, Printer, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog user list
  tidelog user list --json | jq -r '.[].name'")]
pub struct Args {}

pub async fn run(_: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let users = connection.connect().await?.admin().list_users().await?;
    let yes = |it| String::from(if it { "yes" } else { "no" });
    let rate = |it: Option<u64>| optional(it.map(|bytes| format!("{}/s", human::bytes(bytes))));
    let header = ["NAME", "ADMIN", "PASSWORD", "PRODUCE-RATE", "FETCH-RATE"];
    printer.print(&Listing::new(users.into_iter().map(Summary::from), header, |it| {
        [
            it.name.clone(),
            yes(it.admin),
            yes(it.has_password),
            rate(it.produce_rate),
            rate(it.fetch_rate),
        ]
    }))
}
