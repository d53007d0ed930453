//! `tidelog queue redrive`. It does not ask, since the dead letters stay where they are.

use anyhow::Result;
use serde_json::json;
use tidelog_client::Admin;

use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog queue redrive mailer")]
pub struct Args {
    /// The queue
    name: String,
}

pub async fn run(Args { name }: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let records = admin.redrive_queue(&name).await?;
    let text = format!("handed {} back to queue {name:?}\n", human::count(records, "dead letter"));
    printer.print(json!({ "name": name, "records": records }), text)
}
