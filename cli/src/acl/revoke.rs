//! `tidelog acl revoke`.

use anyhow::Result;
use tidelog_client::{Admin, Rule};

use super::rule::{RuleArgs, to_json};
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl revoke billing read --topic 'orders-*'
  tidelog acl revoke billing admin --topic payroll --deny")]
pub struct Args {
    #[command(flatten)]
    rule: RuleArgs,

    /// Remove the rule that denies this, instead of the one that allows it
    #[arg(long)]
    deny: bool,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let rule = Rule::from(args.rule).with_deny(args.deny);
    admin.revoke(rule.clone()).await?;
    printer.print(to_json(&rule), format!("revoked {rule}\n"))
}
