//! `tidelog topic compact`. It does not ask, since it only does sooner what the topic's policy says.

use anyhow::Result;
use serde_json::json;
use tidelog_client::{Admin, Compaction};

use crate::report::{Printer, Table, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic compact prices")]
pub struct Args {
    /// The topic, whose cleanup.policy must include compact
    name: String,
}

pub async fn run(Args { name }: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let Compaction { records_before, records_after, bytes_before, bytes_after, .. } =
        admin.compact_topic(&name).await?;
    let [size_before, size_after] = [bytes_before, bytes_after].map(human::bytes);
    let mut table =
        Table::with_header(&["TOPIC", "OLD-RECORDS", "NEW-RECORDS", "OLD-SIZE", "NEW-SIZE"]);
    table.row(&[&name, &records_before, &records_after, &size_before, &size_after]);
    let json = json!({
        "name": name,
        "records_before": records_before,
        "records_after": records_after,
        "bytes_before": bytes_before,
        "bytes_after": bytes_after,
    });
    printer.print(json, table)
}
