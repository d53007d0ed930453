//! `tidelog group list`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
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
    let group = |GroupSummary { name, state, members, topics, .. }| Group {
        name,
        state: state.as_str(),
        members,
        topics,
    };
    printer.print(&Groups(groups.into_iter().map(group).collect()))
}

#[derive(Serialize)]
struct Groups(Vec<Group>);

#[derive(Serialize)]
struct Group {
    name: String,
    state: &'static str,
    members: u32,
    topics: Vec<String>,
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::with_header(&["NAME", "STATE", "MEMBERS", "TOPICS"]);
        for group in &self.0 {
            table.row(&[&group.name, &group.state, &group.members, &group.topics.join(",")]);
        }
        table.fmt(f)
    }
}
