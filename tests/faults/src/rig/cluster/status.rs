//! Asks the nodes whether their cluster is whole.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Node;

const MAX_VOTERS: usize = 5;

/// What `GET /v1/cluster` returns.
#[derive(Default, Deserialize)]
pub struct Status {
    /// The id of the node that has answered.
    node: u32,
    pub nodes: Vec<Member>,
    pub controller: Option<u32>,
    cut_off: bool,
    under_replicated: u64,
    leaderless: u64,
    moving: u64,
}

#[derive(Deserialize)]
pub struct Member {
    pub id: u32,
    pub peer: String,
    pub replicas: u64,
    state: String,
    disk: String,
    voter: bool,
}

/// Returns the status if `nodes` make up a whole cluster, and otherwise says what it lacks.
///
/// Every node is asked, since one that has yet to notice a fault would call the cluster whole.
pub async fn ask_if_whole(nodes: &[&Node]) -> Result<Status> {
    let mut statuses = Vec::new();
    for node in nodes {
        statuses.push(ask(node, nodes.len()).await.with_context(|| node.to_string())?);
    }
    let ids: BTreeSet<_> = statuses.iter().map(|it| it.node).collect();
    for (node, status) in nodes.iter().zip(&statuses) {
        let listed: BTreeSet<_> = status.nodes.iter().map(|it| it.id).collect();
        ensure!(listed == ids, "{node} lists the nodes {listed:?}, and {ids:?} are running");
    }
    statuses.pop().context("there are no nodes")
}

async fn ask(node: &Node, size: usize) -> Result<Status> {
    let ready = node.get("/readyz").await?;
    ensure!(ready.is_ok, "it is not ready: {}", ready.body.trim());
    let reply = node.get("/v1/cluster").await?;
    ensure!(reply.is_ok, "it gives no status: {}", reply.body.trim());
    let status: Status = serde_json::from_str(&reply.body)?;
    let Status { cut_off, under_replicated, leaderless, moving, .. } = status;
    ensure!(!cut_off && status.controller.is_some(), "it knows no controller");
    for Member { id, state, disk, .. } in &status.nodes {
        ensure!(state == "up" && disk == "ok", "node {id} is {state}, and its disk is {disk}");
    }
    ensure!(
        under_replicated + leaderless + moving == 0,
        "{under_replicated} logs lack a copy, {leaderless} lack a leader, and {moving} are moving"
    );
    let voters = status.nodes.iter().filter(|it| it.voter).count();
    // An even number of nodes may leave one of them without a vote.
    ensure!(voters >= MAX_VOTERS.min(size - 1 + size % 2), "only {voters} nodes vote");
    Ok(status)
}
