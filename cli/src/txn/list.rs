//! `tidelog txn list`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::{Summary, duration, holds_readers};
use crate::connection::Connection;
use crate::report::{Printer, Table, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn list
  tidelog txn list --open --json | jq -r '.[].id'")]
pub struct Args {
    /// Only those that hold readers back
    #[arg(long)]
    open: bool,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let all = connection.connect().await?.admin().list_transactions().await?;
    let chosen = all.iter().filter(|status| !args.open || holds_readers(status));
    printer.print(&Transactions(chosen.map(Summary::from).collect()))
}

#[derive(Serialize)]
struct Transactions(Vec<Summary>);

impl fmt::Display for Transactions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::with_header(&["ID", "NUMBER", "STATE", "OPEN-FOR", "TIMEOUT"]);
        for it in &self.0 {
            let (open, timeout) = (optional(it.open_ms.map(duration)), duration(it.timeout_ms));
            table.row(&[&it.id, &it.number, &it.state, &open, &timeout]);
        }
        table.fmt(f)
    }
}
