//! `tidelog acl list`.

use anyhow::Result;
use tidelog_client::Rule;

use super::Summary;
use crate::connection::Connection;
use crate::report::{Listing, Printer};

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

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let mut rules = connection.connect().await?.admin().list_rules().await?;
    rules.retain(|rule| {
        args.holder.as_deref().is_none_or(|user| [user, Rule::EVERY_USER].contains(&&*rule.user))
    });
    let header = ["USER", "RIGHT", "RESOURCE", "PATTERN", "EFFECT"];
    printer.print(&Listing::new(rules.into_iter().map(Summary::from), header, |it| {
        let effect = if it.deny { "deny" } else { "allow" };
        [&it.user, it.right, it.resource, &it.pattern, effect].map(str::to_owned)
    }))
}
