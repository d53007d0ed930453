//! `tidelog acl revoke`.

use anyhow::Result;
use tidelog_client::Rule;

use super::{Summary, Wanted};
use crate::connection::Connection;
use crate::report::{Done, Printer};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog acl revoke billing read --topic 'orders-*'
  tidelog acl revoke billing admin --topic payroll --deny")]
pub struct Args {
    #[command(flatten)]
    rule: Wanted,

    /// Remove the rule that denies this, instead of the one that allows it
    #[arg(long)]
    deny: bool,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let rule = Rule::from(args.rule).with_deny(args.deny);
    connection.connect().await?.admin().revoke(rule.clone()).await?;
    printer.print(&Done { text: format!("revoked {rule}"), fields: Summary::from(rule) })
}
