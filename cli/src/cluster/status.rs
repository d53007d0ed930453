//! `tidelog cluster status`. It succeeds whenever a node answers, even if that node reports problems.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Admin, ClusterStatus, Node};

use crate::report::{Printer, Table, optional};

pub async fn run(admin: &Admin, printer: Printer) -> Result<()> {
    let status = admin.cluster_status().await?;
    printer.print(to_json(&status), to_text(&status))
}

fn to_json(status: &ClusterStatus) -> Value {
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
        })
    });
    json!({
        "id": status.id,
        "nodes": Value::from_iter(nodes),
        "under_replicated": status.under_replicated,
        "leaderless": status.leaderless,
    })
}

fn to_text(status: &ClusterStatus) -> String {
    let mut summary = Table::default();
    summary.row(&[&"Cluster", &status.id]);
    summary.row(&[&"Under-replicated", &status.under_replicated]);
    summary.row(&[&"Leaderless", &status.leaderless]);
    let header = ["NODE", "STATE", "PEER", "GRPC", "KAFKA", "HTTP", "RACK", "LEADERS", "REPLICAS"];
    let mut nodes = Table::with_header(&header);
    for Node { id, peer, grpc, kafka, http, rack, state, leaders, replicas, .. } in &status.nodes {
        let [peer, kafka, http, rack] = [peer, kafka, http, rack].map(|it| optional(it.as_ref()));
        nodes.row(&[id, &state.as_str(), &peer, grpc, &kafka, &http, &rack, leaders, replicas]);
    }
    let mut text = format!("{summary}\n{nodes}");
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
