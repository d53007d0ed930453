//! `tidelog token create`. Standard output has only the token, so that a script can take it.

use std::time::Duration;

use anyhow::Result;
use tidelog_client::{Admin, NewToken};
use tidelog_config::units::parse_duration;

use super::list::to_json;
use crate::exit;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog token create billing
  tidelog token create prometheus --ttl 90d --note scraping")]
pub struct Args {
    /// The user whose rights it has
    #[arg(value_name = "USER")]
    owner: String,
    /// Have it stop working after this long, such as 90d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let new = NewToken::new(args.owner).note(args.note.unwrap_or_default());
    let new = args.ttl.into_iter().fold(new, NewToken::ttl);
    let (token, text) = admin.create_token(new).await?;
    exit::note(format_args!(
        "created token {} for user {:?}; it is shown only this once",
        token.id, token.user
    ));
    let mut json = to_json(&token);
    json["token"] = text.as_str().into();
    printer.print(json, text + "\n")
}
