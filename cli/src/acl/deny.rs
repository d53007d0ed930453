//! `tidelog acl deny`.

use anyhow::Result;
use tidelog_client::{Admin, Rule};

use super::rule::{RuleArgs, to_json};
use crate::exit;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Denying `admin` denies every right, and hides the thing from the user.

Examples:
  tidelog acl deny billing admin --topic payroll
  tidelog acl deny '*' write --topic 'archive-*'")]
pub struct Args {
    #[command(flatten)]
    rule: RuleArgs,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let rule = Rule::from(args.rule).with_deny(true);
    let users = admin.list_users().await?;
    admin.deny(rule.clone()).await?;
    if users.iter().any(|it| it.admin && it.name == rule.user) {
        exit::note(format!(
            "warning: no rule applies to user {:?} while it is an admin",
            rule.user
        ));
    }
    printer.print(to_json(&rule), format!("added the rule {rule}\n"))
}
