//! `tidelog acl grant`.

use anyhow::Result;
use tidelog_client::{Admin, Rule};

use super::rule::{RuleArgs, to_json};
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

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let rule = Rule::from(args.rule);
    admin.grant(rule.clone()).await?;
    printer.print(to_json(&rule), format!("granted {rule}\n"))
}
