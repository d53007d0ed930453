//! `tidelog cluster remove`.

use anyhow::{Result, ensure};
use serde_json::json;
use tidelog_client::{Admin, Node, NodeDuty, NodeState};

use super::node::{NodeName, find_again};
use super::progress::Wait;
use crate::confirm::Confirm;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
The node may be up or down. If it is up, it stops by itself in the end. Until then, `tidelog cluster resume`
calls the removal off.

Examples:
  tidelog cluster remove 4
  tidelog cluster remove d.example:7471 --yes")]
pub struct Args {
    #[command(flatten)]
    node: NodeName,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let (node, status) = args.node.find(admin).await?;
    let id = node.id;
    admin.check_node_duty(id, NodeDuty::Leaving).await?;
    let left = status.nodes.iter().filter(|it| it.id != id && it.duty != NodeDuty::Leaving).count();
    let risk = match left {
        1 => ", and leave one node with the only copy of everything",
        2 => ", and leave two nodes, which stop writing if either fails",
        _ => "",
    };
    let copies = human::count(node.replicas, "partition");
    args.confirm.ask(&format!(
        "take node {id}, which has copies of {copies}, out of the cluster for good{risk}"
    ))?;

    admin.set_node_duty(id, NodeDuty::Leaving).await?;
    let waited = args.wait.until_done(admin, |status| {
        let Some(now) = find_again(&node, status)? else { return Ok(None) };
        ensure!(now.duty == NodeDuty::Leaving, "the removal of node {id} has been called off");
        let is_in_the_way =
            |it: &&Node| it.id != id && (it.state != NodeState::Up || it.disk != "ok");
        let stuck = status.nodes.iter().find(is_in_the_way).filter(|_| status.moves.count == 0);
        let hint = stuck.map(|it| format!(", which may need node {} to be in service", it.id));
        let copies = human::count(now.replicas, "partition");
        Ok(Some(format!("node {id} still has copies of {copies}{}", hint.unwrap_or_default())))
    });
    let is_done = waited.await?;
    let text =
        if is_done { format!("removed node {id}\n") } else { format!("node {id} is leaving\n") };
    printer.print(json!({ "node": id, "done": is_done }), text)
}
