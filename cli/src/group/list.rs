//! `tidelog group list`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::{Admin, GroupSummary};

use crate::report::{Printer, Table};

pub async fn run(admin: &Admin, printer: Printer) -> Result<()> {
    let groups = admin.list_groups().await?;
    let mut table = Table::with_header(&["NAME", "STATE", "MEMBERS", "TOPICS"]);
    let mut rows = Vec::new();
    for GroupSummary { name, state, members, topics, .. } in groups {
        let state = state.as_str();
        table.row(&[&name, &state, &members, &topics.join(",")]);
        rows.push(json!({ "name": name, "state": state, "members": members, "topics": topics }));
    }
    printer.print(rows, table)
}
