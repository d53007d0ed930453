//! The cluster's nodes, and draining, removing and balancing them.

use serde::Deserialize;
use serde_json::{Value, json};
use tidelog_broker::DiskTrouble;
use tidelog_broker::access::{Access, ClusterView};
use tidelog_broker::cluster::{Duty, NodeId};
use tidelog_storage::log::LogId;

use super::overview::encode_traffic;
use super::reply::{Reply, done, invalid, json};
use super::request::{Caller, Json, Name};
use crate::net::{ClusterStatus, MAX_LISTED, NodeStatus, PartitionMove};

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
                "controller": status.controller.map(|it| it.0),
                "protocol": status.protocol,
                "balancing": status.is_balancing,
                "moving": status.moving,
                "moves": encode_moves(status.moves),
                "unhealthy": encode_unhealthy(&access),
            })))
        })
        .await
}

fn encode_node(node: NodeStatus) -> Value {
    let duty = match node.duty {
        Duty::Full => "full",
        Duty::Draining => "draining",
        Duty::Leaving => "leaving",
    };
    json!({
        "id": node.id.0,
        "state": node.state(),
        "peer": node.peer,
        "grpc": node.grpc,
        "kafka": node.kafka,
        "http": node.http,
        "rack": node.rack,
        "version": node.release,
        "duty": duty,
        "lost": node.is_lost,
        "voter": node.is_voter,
        "disk": node.trouble.map_or("ok", DiskTrouble::as_str),
        "leaders": node.load.leaders,
        "preferred_leaders": node.load.preferred,
        "replicas": node.load.replicas,
        "stored_bytes": node.figures.map(|it| it.stored_bytes),
        "free_bytes": node.figures.map(|it| it.free_bytes),
        "connections": node.figures.map(|it| it.connections),
        "traffic": node.figures.map(|it| encode_traffic(it.traffic)),
    })
}

fn encode_moves(moves: Vec<PartitionMove>) -> Value {
    let encode = |PartitionMove { topic, partition, from, to }| json!({ "topic": topic, "partition": partition, "from": from, "to": to });
    moves.into_iter().map(encode).collect()
}

/// The partitions that have no leader, and then those that have too few copies in sync.
fn encode_unhealthy(access: &Access) -> Value {
    let Some(ClusterView { metadata, .. }) = access.cluster() else { return json!([]) };
    let is_led = |log: &LogId| metadata.partition(*log).is_some_and(|it| it.leader.is_some());
    let logs =
        metadata.topics.leaderless().chain(metadata.topics.under_replicated().filter(is_led));
    let encode = |log: LogId| {
        let (topic, state) = (access.topic_by_id(log.topic)?, metadata.partition(log)?);
        Some(json!({
            "topic": topic.def.name(),
            "partition": log.partition,
            "leader": state.leader,
            "replicas": state.replicas,
            "in_sync": state.in_sync,
        }))
    };
    logs.filter_map(encode).take(MAX_LISTED).collect()
}

pub async fn drain(caller: Caller, Name(node): Name) -> Reply {
    set_duty(caller, &node, Duty::Draining).await
}

pub async fn resume(caller: Caller, Name(node): Name) -> Reply {
    set_duty(caller, &node, Duty::Full).await
}

pub async fn remove(caller: Caller, Name(node): Name) -> Reply {
    set_duty(caller, &node, Duty::Leaving).await
}

async fn set_duty(caller: Caller, node: &str, duty: Duty) -> Reply {
    let node = node.parse().map(NodeId).map_err(|_| invalid("a node is named by its id"))?;
    caller
        .call_async(|access| async move { access.set_duty(node, duty, false).await.map(done) })
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Balancing {
    #[serde(default)]
    dry_run: bool,
}

pub async fn balance(caller: Caller, Json(Balancing { dry_run }): Json<Balancing>) -> Reply {
    caller
        .call_async(|access| async move {
            let planned = access.balance(dry_run).await?;
            let (count, moves) = (planned.len(), PartitionMove::list(&access, planned));
            Ok(json(json!({ "planned": count, "moves": encode_moves(moves) })))
        })
        .await
}
