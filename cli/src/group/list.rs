//! `tidelog group list`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::GroupSummary;

use crate::connection::Connection;
use crate::report::{Printer, Table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group list
  tidelog group list --json | jq -r '.[].name'")]
pub struct Args {}

pub async fn run(connection: &Connection, printer: Printer) -> Result<()> {
    let groups = connection.connect().await?.admin().list_groups().await?;
    let mut table = Table::with_header(&["NAME", "STATE", "MEMBERS", "TOPICS"]);
    let mut rows = Vec::new();
    for GroupSummary { name, state, members, topics, .. } in groups {
        let state = state.as_str();
        table.row(&[&name, &state, &members, &topics.join(",")]);
        rows.push(json!({ "name": name, "state": state, "members": members, "topics": topics }));
    }
    printer.print_either(rows, table)
}
