//! `tidelog acl list`.

use anyhow::Result;
use tidelog_client::{Admin, Rule};

use super::rule::to_json;
use crate::report::{Printer, Table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl list
  tidelog acl list billing --json")]
pub struct Args {
    /// Only the rules that apply to this user
    #[arg(value_name = "USER")]
    holder: Option<String>,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let mut rules = admin.list_rules().await?;
    rules.retain(|rule| {
        args.holder.as_deref().is_none_or(|user| [user, Rule::EVERY_USER].contains(&&*rule.user))
    });
    let mut table = Table::with_header(&["USER", "RIGHT", "RESOURCE", "PATTERN", "EFFECT"]);
    for Rule { user, right, resource, pattern, deny, .. } in &rules {
        let effect = if *deny { "deny" } else { "allow" };
        table.row(&[user, &right.as_str(), &resource.as_str(), pattern, &effect]);
    }
    printer.print(Vec::from_iter(rules.iter().map(to_json)), table)
}
