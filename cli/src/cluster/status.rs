//! `tidelog cluster status`. Without `--wait`, it succeeds whenever a node answers, even with problems.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use tidelog_client::{Admin, ClusterStatus, Node, NodeDuty, NodeState};
use tidelog_config::units;

use super::{moves, progress};
use crate::report::{Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog cluster status
  tidelog cluster status --wait 10m
  tidelog cluster status -b a.example.com:7470,b.example.com:7470 --json | jq .under_replicated")]
pub struct Args {
    /// First wait until every node is up and every copy in sync, and fail after this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    wait: Option<Duration>,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let status = match args.wait {
        Some(limit) => {
            let whole = progress::until_done(admin, |status| Ok(problems(status)));
            let waited = tokio::time::timeout(limit, whole).await;
            waited.map_err(|_| {
                anyhow!("the cluster is not whole after {}", units::format_duration(limit))
            })??
        }
        None => admin.cluster_status().await?,
    };
    printer.print(to_json(&status), to_text(&status))
}

/// What keeps the cluster from being whole, if anything does.
pub fn problems(status: &ClusterStatus) -> Option<String> {
    let down = status.nodes.iter().filter(|node| node.state == NodeState::Down).count();
    let counts = [
        (down as u64, "node", "down"),
        (status.under_replicated, "log", "under-replicated"),
        (status.leaderless, "log", "leaderless"),
    ];
    let present = counts.into_iter().filter(|(count, ..)| *count > 0);
    let phrases = Vec::from_iter(
        present.map(|(count, noun, what)| format!("{} {what}", human::count(count, noun))),
    );
    (!phrases.is_empty()).then(|| phrases.join(", "))
}

pub fn to_json(status: &ClusterStatus) -> Value {
    let nodes = status.nodes.iter().map(|node| {
        json!({
            "id": node.id,
            "peer": node.peer,
            "grpc": node.grpc,
            "kafka": node.kafka,
            "http": node.http,
            "rack": node.rack,
            "state": node.state.as_str(),
            "leaders": node.leaders,
            "replicas": node.replicas,
            "preferred_leaders": node.preferred_leaders,
            "duty": node.duty.as_str(),
            "lost": node.lost,
            "voter": node.voter,
            "disk": node.disk,
            "version": node.version,
            "stored_bytes": node.stored_bytes,
            "free_bytes": node.free_bytes,
        })
    });
    json!({
        "id": status.id,
        "nodes": Value::from_iter(nodes),
        "under_replicated": status.under_replicated,
        "leaderless": status.leaderless,
        "leaderless_topics": status.leaderless_topics,
        "cut_off": status.cut_off,
        "controller": status.controller,
        "protocol": status.protocol,
        "balancing": status.balancing,
        "moving": status.moves.count,
        "moves": moves::to_json(&status.moves),
    })
}

fn to_text(status: &ClusterStatus) -> String {
    let mut summary = Table::default();
    summary.row(&[&"Cluster", &status.id]);
    summary.row(&[&"Under-replicated", &status.under_replicated]);
    summary.row(&[&"Leaderless", &status.leaderless]);
    summary.row(&[&"Moving", &status.moves.count]);
    let mut nodes = Table::with_header(&[
        "NODE", "STATE", "PEER", "GRPC", "KAFKA", "HTTP", "RACK", "LEADERS", "REPLICAS", "FREE",
        "VERSION", "NOTES",
    ]);
    for node in &status.nodes {
        let Node { id, grpc, state, leaders, replicas, .. } = node;
        let texts = [&node.peer, &node.kafka, &node.http, &node.rack, &node.version];
        let [peer, kafka, http, rack, version] = texts.map(|it| optional(it.as_ref()));
        let (free, notes) = (optional(node.free_bytes.map(human::bytes)), notes(node, status));
        nodes.row(&[
            id,
            &state.as_str(),
            &peer,
            grpc,
            &kafka,
            &http,
            &rack,
            leaders,
            replicas,
            &free,
            &version,
            &notes,
        ]);
    }
    let mut text = format!("{summary}\n{nodes}{}", moves::to_text(&status.moves));
    if !status.leaderless_topics.is_empty() {
        let names = status.leaderless_topics.join(", ");
        text += &format!("\nThese topics have a partition with no leader: {names}\n");
    }
    if status.cut_off {
        text += &format!(
            "\nNode {} has answered, but it is cut off from the majority: it takes no writes, and all \
             of this may be out of date. Start the other nodes, or check the network between them.\n",
            status.answered_by
        );
    }
    if status.nodes.len() == 2 {
        text += "\nTwo nodes stop writing if either fails. Add a third to survive that.\n";
    }
    text
}

fn notes(node: &Node, status: &ClusterStatus) -> String {
    let disk = format!("disk {}", node.disk);
    let all = [
        (status.controller == Some(node.id) && node.peer.is_some(), "controller"),
        (node.duty == NodeDuty::Leaving, "leaving"),
        (node.duty == NodeDuty::Draining && node.state == NodeState::Down, "drained"),
        (node.lost, "lost"),
        (node.disk != "ok", &disk),
    ];
    Vec::from_iter(all.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note)).join(", ")
}
