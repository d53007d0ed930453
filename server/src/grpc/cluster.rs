//! The `Admin` service's calls about the cluster.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tidelog_broker::DiskTrouble;
use tidelog_broker::access::Access;
use tidelog_broker::cluster::{Duty, NodeId};
use tidelog_proto::v1;
use tidelog_protocol::{ErrorKind, Result};

use crate::net::{ClusterStatus, NodeStatus, PartitionMove, Ports};

pub async fn describe(
    access: Access,
    v1::GetClusterRequest { mut topics, counts }: v1::GetClusterRequest,
    ports: Ports,
    local_ip: IpAddr,
) -> Result<v1::GetClusterResponse> {
    // The leaders are read after the version, so they are never older than it claims.
    let status = ClusterStatus::of(&access, ports, local_ip, counts).await?;
    // A short request must not get one long list of leaders many times.
    let mut seen = BTreeSet::new();
    topics.retain(|name| seen.insert(name.clone()));
    Ok(v1::GetClusterResponse {
        id: status.id.to_string(),
        nodes: status.nodes.into_iter().map(encode_node).collect(),
        node: status.node.0,
        version: status.version,
        topics: topics.into_iter().filter_map(|name| encode_leaders(&access, name)).collect(),
        under_replicated: status.under_replicated as u64,
        leaderless: status.leaderless as u64,
        leaderless_topics: status.leaderless_topics,
        cut_off: status.is_cut_off,
        controller: status.controller.map_or(0, |node| node.0),
        protocol: status.protocol,
        balancing: status.is_balancing,
        moving: status.moving as u64,
        moves: encode_moves(status.moves),
    })
}

pub async fn set_duty(
    access: Access,
    request: v1::SetNodeDutyRequest,
) -> Result<v1::SetNodeDutyResponse> {
    let duty = match v1::NodeDuty::try_from(request.duty) {
        Ok(v1::NodeDuty::Full) => Duty::Full,
        Ok(v1::NodeDuty::Draining) => Duty::Draining,
        Ok(v1::NodeDuty::Leaving) => Duty::Leaving,
        Err(_) => {
            return Err(
                ErrorKind::InvalidArgument.because(format!("there is no duty {}", request.duty))
            );
        }
    };
    access.set_duty(NodeId(request.node), duty, request.dry_run).await?;
    Ok(v1::SetNodeDutyResponse {})
}

pub async fn balance(
    access: Access,
    request: v1::BalanceClusterRequest,
) -> Result<v1::BalanceClusterResponse> {
    let moves = access.balance(request.dry_run).await?;
    let planned = moves.len() as u64;
    Ok(v1::BalanceClusterResponse {
        planned,
        moves: encode_moves(PartitionMove::list(&access, moves)),
    })
}

fn encode_node(node: NodeStatus) -> v1::Node {
    let (state_if_up, duty) = match node.duty {
        Duty::Full => (v1::NodeState::Up, v1::NodeDuty::Full),
        Duty::Draining => (v1::NodeState::Draining, v1::NodeDuty::Draining),
        Duty::Leaving => (v1::NodeState::Draining, v1::NodeDuty::Leaving),
    };
    v1::Node {
        id: node.id.0,
        peer: node.peer.unwrap_or_default(),
        grpc: node.grpc,
        kafka: node.kafka.unwrap_or_default(),
        http: node.http.unwrap_or_default(),
        rack: node.rack.unwrap_or_default(),
        state: if node.is_up { state_if_up } else { v1::NodeState::Down }.into(),
        leaders: node.load.leaders as u64,
        replicas: node.load.replicas as u64,
        duty: duty.into(),
        lost: node.is_lost,
        voter: node.is_voter,
        disk: node.trouble.map_or("ok", DiskTrouble::as_str).to_owned(),
        version: node.release,
        preferred_leaders: node.load.preferred as u64,
        stored_bytes: node.figures.map(|it| it.stored_bytes),
        free_bytes: node.figures.map(|it| it.free_bytes),
    }
}

fn encode_moves(moves: Vec<PartitionMove>) -> Vec<v1::PartitionMove> {
    let encode = |PartitionMove { topic, partition, from, to }| v1::PartitionMove {
        topic,
        partition,
        from,
        to,
    };
    moves.into_iter().map(encode).collect()
}

fn encode_leaders(access: &Access, name: String) -> Option<v1::TopicLeaders> {
    let topic = access.topic_named(&name)?;
    let leader = |partition| topic.placement(partition).leader.map_or(0, |node| node.0);
    Some(v1::TopicLeaders { name, leaders: (0..topic.def.partitions()).map(leader).collect() })
}
