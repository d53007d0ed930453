//! `tidelog txn list`.

use anyhow::Result;
use tidelog_client::Admin;

use super::summary::{holds_readers, open_for, to_json};
use crate::report::{Printer, Table, human, optional};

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

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let mut all = admin.list_transactions().await?;
    all.retain(|status| !args.open || holds_readers(status));
    let mut table = Table::with_header(&["ID", "NUMBER", "STATE", "OPEN-FOR", "TIMEOUT"]);
    for it in &all {
        let open = optional(open_for(it).map(human::duration));
        table.row(&[&it.id, &it.number, &it.state.as_str(), &open, &human::duration(it.timeout)]);
    }
    printer.print(Vec::from_iter(all.iter().map(to_json)), table)
}
