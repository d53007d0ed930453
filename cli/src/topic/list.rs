//! `tidelog topic list`.

use anyhow::Result;
use tidelog_client::Admin;
use tidelog_config::units::format_duration;

use super::settings::{POLICY, ttl_in_force};
use super::summary;
use crate::report::{Printer, Table};

pub async fn run(admin: &Admin, printer: Printer) -> Result<()> {
    let topics = admin.list_topics().await?;
    let mut table = Table::with_header(&["NAME", "PARTITIONS", "TTL", "CLEANUP", "DURABILITY"]);
    for topic in &topics {
        let ttl = ttl_in_force(&topic.settings).map_or("none".to_owned(), format_duration);
        let [ttl, policy, durability] = match topic.settings.is_empty() {
            true => ["-"; 3].map(String::from),
            false => [ttl, summary::setting(topic, POLICY), summary::setting(topic, "durability")],
        };
        table.row(&[&topic.name, &topic.partitions, &ttl, &policy, &durability]);
    }
    printer.print(Vec::from_iter(topics.iter().map(|it| summary::to_json(it, []))), table)
}
