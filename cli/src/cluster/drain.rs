//! `tidelog cluster drain`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidelog_client::{Admin, NodeDuty};

use super::node::{NodeName, find_again};
use super::progress::Wait;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
The node keeps its copies, except that a partition's only copy moves to another node. It stays drained
over restarts, until `tidelog cluster resume`.

Example:
  tidelog cluster drain 2")]
pub struct Args {
    #[command(flatten)]
    node: NodeName,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let (node, _) = args.node.find(admin).await?;
    let (id, mut under_replicated) = (node.id, 0);
    admin.set_node_duty(id, NodeDuty::Draining).await?;
    let waited = args.wait.until_done(admin, |status| {
        let now =
            find_again(&node, status)?.with_context(|| format!("node {id} has been removed"))?;
        ensure!(now.duty != NodeDuty::Full, "node {id} has been resumed");
        under_replicated = status.under_replicated;
        Ok((now.leaders > 0)
            .then(|| format!("node {id} still leads {}", human::count(now.leaders, "partition"))))
    });
    let is_done = waited.await?;
    let text = match (is_done, under_replicated) {
        (false, _) => format!("node {id} is draining\n"),
        (true, 0) => format!("node {id} is drained, and can be stopped\n"),
        (true, count) => format!(
            "node {id} is drained; copies are out of sync in {}, so run `tidelog cluster status --wait 1h` \
             before you stop it\n",
            human::count(count, "log")
        ),
    };
    printer.print(json!({ "node": id, "done": is_done }), text)
}
