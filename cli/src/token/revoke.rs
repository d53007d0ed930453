//! `tidelog token revoke`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::Admin;

use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog token revoke 5f3a09c1d2e4b768")]
pub struct Args {
    /// The token's id, or the token itself
    id: String,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    admin.revoke_token(&args.id).await?;
    printer.print(json!({ "revoked": true }), "revoked the token\n")
}
