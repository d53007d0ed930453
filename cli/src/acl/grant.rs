//! `tidelog acl grant`.

use anyhow::Result;
use tidelog_client::Rule;

use super::{Summary, Wanted};
use crate::connection::Connection;
use crate::report::{Done, Printer};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl grant billing write --topic invoices
  tidelog acl grant billing write --txn 'billing-*'")]
pub struct Args {
    #[command(flatten)]
    rule: Wanted,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let rule = Rule::from(args.rule);
    connection.connect().await?.admin().grant(rule.clone()).await?;
    printer.print(&Done { text: format!("granted {rule}"), fields: Summary::from(rule) })
}
