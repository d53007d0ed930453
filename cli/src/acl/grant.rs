//! `tidelog acl grant`.

use anyhow::Result;
use tidelog_client::Rule;

use super::rule::{RuleArgs, to_json};
use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl grant billing write --topic invoices
  tidelog acl grant billing write --txn 'billing-*'")]
pub struct Args {
    #[command(flatten)]
    rule: RuleArgs,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let rule = Rule::from(args.rule);
    connection.connect().await?.admin().grant(rule.clone()).await?;
    printer.print_either(to_json(&rule), format!("granted {rule}\n"))
}
