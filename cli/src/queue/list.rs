//! `tidelog queue list`.

use anyhow::Result;
use tidelog_client::Admin;

use super::describe::{to_json, warn_of_error};
use crate::report::{Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog queue list")]
pub struct Args {}

pub async fn run(admin: &Admin, printer: Printer) -> Result<()> {
    let all = admin.list_queues().await?;
    let mut table = Table::with_header(&[
        "QUEUE",
        "TOPIC",
        "WAITING",
        "OLDEST",
        "DELAYED",
        "IN-FLIGHT",
        "DEAD",
        "EXPIRED",
    ]);
    for it in &all {
        warn_of_error(it);
        let oldest = optional((it.waiting > 0).then(|| human::duration(it.oldest_age)));
        table.row(&[
            &it.name,
            &it.topic,
            &it.waiting,
            &oldest,
            &it.delayed,
            &it.in_flight,
            &it.dead,
            &it.expired,
        ]);
    }
    printer.print(Vec::from_iter(all.iter().map(to_json)), table)
}
