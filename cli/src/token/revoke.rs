//! `tidelog token revoke`.

use anyhow::Result;
use serde_json::json;

use crate::connection::Connection;
use crate::report::{Done, Printer};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog token revoke 5f3a09c1d2e4b768")]
pub struct Args {
    /// The token's id, or the token itself
    id: String,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    connection.connect().await?.admin().revoke_token(&args.id).await?;
    printer
        .print(&Done { fields: json!({ "revoked": true }), text: "revoked the token".to_owned() })
}
