//! `tidelog user delete`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::Admin;

use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog user delete billing")]
pub struct Args {
    /// The user, whose open connections are ended
    name: String,
    /// Accepted for the sake of scripts; this command never asks
    #[arg(short, long, hide = true)]
    yes: bool,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let name = &args.name;
    admin.delete_user(name).await?;
    let text = format!("deleted user {name:?}, with its grants and tokens\n");
    printer.print(json!({ "name": name }), text)
}
