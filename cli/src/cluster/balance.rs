//! `tidelog cluster balance`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::{Admin, ClusterStatus, NodeState};

use super::moves;
use super::progress::Wait;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
A cluster does this by itself when a node has joined or left. It is needed only after topics have been
deleted, or partitions have been moved by hand.

Examples:
  tidelog cluster balance --dry-run
  tidelog cluster balance")]
pub struct Args {
    /// Only print the moves that it would take
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(Args { dry_run, wait }: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let planned =
        if dry_run { admin.plan_balance().await? } else { admin.balance_cluster().await? };
    let is_done = !dry_run && wait.until_done(admin, |status| Ok(left_to_do(status))).await?;
    let count = human::count(planned.count, "move");
    let summary = match (dry_run, is_done) {
        _ if planned.count == 0 => "balancing needs no further moves".to_owned(),
        (true, _) => format!("balancing would take {count}"),
        (_, true) => format!("balanced the cluster with {count}"),
        (_, false) => format!("balancing the cluster, with {count}"),
    };
    let json = json!({
        "planned": planned.count, "moves": moves::to_json(&planned), "dry_run": dry_run, "done": is_done,
    });
    printer.print(json, format!("{summary}\n{}", moves::to_text(&planned)))
}

fn left_to_do(status: &ClusterStatus) -> Option<String> {
    let up = status.nodes.iter().filter(|node| node.state == NodeState::Up);
    let displaced: u64 = up.map(|it| it.preferred_leaders.saturating_sub(it.leaders)).sum();
    if status.balancing {
        let copies =
            Vec::from_iter(status.nodes.iter().map(|it| it.replicas.to_string())).join(", ");
        Some(format!(
            "{} under way; the nodes have {copies} copies",
            human::count(status.moves.count, "move")
        ))
    } else {
        (displaced > 0).then(|| format!("{} to be handed back", human::count(displaced, "leader")))
    }
}
