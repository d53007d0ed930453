//! `tidelog cluster resume`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidelog_client::{Admin, NodeDuty, NodeState};

use super::node::{NodeName, find_again};
use super::progress::Wait;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  tidelog cluster resume 2")]
pub struct Args {
    #[command(flatten)]
    node: NodeName,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let (node, _) = args.node.find(admin).await?;
    let id = node.id;
    admin.set_node_duty(id, NodeDuty::Full).await?;
    let waited = args.wait.until_done(admin, |status| {
        let now =
            find_again(&node, status)?.with_context(|| format!("node {id} has been removed"))?;
        ensure!(now.duty == NodeDuty::Full, "node {id} has been drained again");
        let (leaders, share) = (now.leaders, now.preferred_leaders);
        let is_waiting = now.state == NodeState::Up && leaders < share;
        Ok(is_waiting.then(|| format!("node {id} leads {leaders} of its {share} partitions")))
    });
    printer.print(json!({ "node": id, "done": waited.await? }), format!("node {id} is resumed\n"))
}
