//! The cluster's nodes.

use serde_json::{Value, json};

use super::reply::{Reply, json};
use super::request::Caller;
use crate::net::{ClusterStatus, NodeStatus};

pub async fn describe(caller: Caller) -> Reply {
    let (ports, local_ip) = (caller.ports, caller.connection.local_ip);
    caller
        .call_async(|access| async move {
            let status = ClusterStatus::of(&access, ports, local_ip, true).await?;
            Ok(json(json!({
                "id": status.id.to_string(),
                "nodes": Value::from_iter(status.nodes.into_iter().map(encode_node)),
                "under_replicated": status.under_replicated,
                "leaderless": status.leaderless,
                "node": status.node.0,
                "cut_off": status.is_cut_off,
            })))
        })
        .await
}

fn encode_node(node: NodeStatus) -> Value {
    json!({
        "id": node.id.0,
        "peer": node.peer,
        "grpc": node.grpc,
        "kafka": node.kafka,
        "http": node.http,
        "rack": node.rack,
        "state": if node.is_up { "up" } else { "down" },
        "leaders": node.leaders,
        "replicas": node.replicas,
    })
}
