//! The cluster as gRPC and HTTP describe it. A broker on its own appears as a cluster of one node.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use tidelog_broker::DiskTrouble;
use tidelog_broker::access::{Access, ClusterView};
use tidelog_broker::cluster::{Duty, Load, MoveRequest, NodeId, Release};
use tidelog_broker::meters::Figures;
use tidelog_protocol::Result;
use uuid::Uuid;

use super::Ports;

/// A list of partitions has at most this many.
pub const MAX_LISTED: usize = 1000;

pub struct ClusterStatus {
    pub id: Uuid,
    /// The node that answers.
    pub node: NodeId,
    pub version: u64,
    pub is_cut_off: bool,
    pub controller: Option<NodeId>,
    /// The version of the protocol that the nodes have agreed on.
    pub protocol: u32,
    pub nodes: Vec<NodeStatus>,
    pub under_replicated: usize,
    pub leaderless: usize,
    pub leaderless_topics: Vec<String>,
    pub is_balancing: bool,
    /// How many logs are being moved.
    pub moving: usize,
    pub moves: Vec<PartitionMove>,
}

pub struct NodeStatus {
    pub id: NodeId,
    pub peer: Option<String>,
    pub grpc: String,
    pub kafka: Option<String>,
    pub http: Option<String>,
    pub rack: Option<String>,
    pub release: String,
    pub is_up: bool,
    pub duty: Duty,
    pub is_lost: bool,
    pub is_voter: bool,
    pub trouble: Option<DiskTrouble>,
    pub load: Load,
    /// `None` for a node that is down.
    pub figures: Option<Figures>,
}

pub struct PartitionMove {
    pub topic: String,
    pub partition: u32,
    pub from: Vec<u32>,
    pub to: Vec<u32>,
}

impl NodeStatus {
    pub fn state(&self) -> &'static str {
        match (self.is_up, self.duty) {
            (false, _) => "down",
            (true, Duty::Full) => "up",
            (true, Duty::Draining | Duty::Leaving) => "draining",
        }
    }
}

impl PartitionMove {
    /// The first of `moves` whose topics the caller may see.
    pub fn list(
        access: &Access,
        moves: impl IntoIterator<Item = MoveRequest>,
    ) -> Vec<PartitionMove> {
        let ids = |nodes: Vec<NodeId>| nodes.into_iter().map(|node| node.0).collect();
        let named = moves.into_iter().filter_map(|MoveRequest { log, from, to }| {
            let topic = access.topic_by_id(log.topic)?.def.name().to_owned();
            Some(PartitionMove { topic, partition: log.partition, from: ids(from), to: ids(to) })
        });
        named.take(MAX_LISTED).collect()
    }
}

impl ClusterStatus {
    /// What takes longer with more partitions is left out unless `is_full` is set. `local_ip` is the address
    /// at which the caller has reached this broker. This blocks.
    pub async fn of(
        access: &Access,
        ports: Ports,
        local_ip: IpAddr,
        is_full: bool,
    ) -> Result<ClusterStatus> {
        match access.cluster() {
            Some(view) => Ok(ClusterStatus::of_cluster(access, &view, is_full)),
            None => ClusterStatus::of_lone_broker(access, ports, local_ip, is_full).await,
        }
    }

    pub fn of_cluster(access: &Access, view: &ClusterView, with_lists: bool) -> ClusterStatus {
        let (metadata, quorum, figures) = (&view.metadata, view.quorum(), access.node_figures());
        let nodes = metadata.nodes.iter().map(|(id, node)| NodeStatus {
            id: *id,
            peer: Some(node.peer.clone()),
            grpc: node.addresses.grpc.clone(),
            kafka: node.addresses.kafka.as_ref().map(address_text),
            http: node.addresses.http.clone(),
            rack: node.rack.clone(),
            release: node.release.name.clone(),
            is_up: node.is_up(),
            duty: node.duty,
            is_lost: node.is_lost,
            is_voter: quorum.voters.contains(id),
            trouble: node.trouble,
            load: metadata.topics.load(*id),
            figures: figures.get(id).copied(),
        });
        let moves = metadata.topics.moving().take_while(|_| with_lists).filter_map(|log| {
            let moving = metadata.partition(log)?.moving.clone()?;
            Some(MoveRequest { log, from: moving.from, to: moving.to })
        });
        let leaderless = metadata.topics.leaderless().take_while(|_| with_lists);
        let leaderless = BTreeSet::from_iter(leaderless.map(|log| log.topic));
        let names = leaderless
            .into_iter()
            .filter_map(|id| Some(access.topic_by_id(id)?.def.name().to_owned()));
        ClusterStatus {
            id: metadata.id,
            node: view.node,
            version: metadata.version,
            is_cut_off: view.is_cut_off,
            controller: quorum.controller.filter(|_| !view.is_cut_off),
            protocol: metadata.protocol,
            nodes: nodes.collect(),
            under_replicated: view.under_replicated(),
            leaderless: metadata.topics.leaderless().len(),
            leaderless_topics: names.take(MAX_LISTED).collect(),
            is_balancing: metadata.balancing_since.is_some(),
            moving: metadata.topics.moving().len(),
            moves: PartitionMove::list(access, moves),
        }
    }

    async fn of_lone_broker(
        access: &Access,
        ports: Ports,
        local_ip: IpAddr,
        with_counts: bool,
    ) -> Result<ClusterStatus> {
        let (mut leaders, mut replicas, mut leaderless_topics) = (0, 0, Vec::new());
        for topic in if with_counts { access.topics() } else { Vec::new() } {
            let partitions = 0..topic.def.partitions();
            let led = partitions.clone().filter(|it| topic.placement(*it).leader.is_some()).count();
            (replicas, leaders) = (replicas + partitions.len(), leaders + led);
            if led < partitions.len() && leaderless_topics.len() < MAX_LISTED {
                leaderless_topics.push(topic.def.name().to_owned());
            }
        }
        let address = |bound: SocketAddr, advertised: Option<&(String, u16)>| {
            let ip = if bound.ip().is_unspecified() { local_ip.to_canonical() } else { bound.ip() };
            advertised.map_or_else(|| SocketAddr::new(ip, bound.port()).to_string(), address_text)
        };
        let (settings, Release { name, protocols }) = (access.settings(), Release::this());
        let node = NodeStatus {
            id: NodeId::FIRST,
            peer: None,
            grpc: address(ports.grpc, settings.grpc.advertised.as_ref()),
            kafka: ports.kafka.map(|it| address(it, settings.kafka.advertised.as_ref())),
            http: ports.http.map(|it| address(it, None)),
            rack: None,
            release: name,
            is_up: true,
            duty: Duty::Full,
            is_lost: false,
            is_voter: true,
            trouble: access.is_disk_full().then_some(DiskTrouble::Full),
            load: Load { replicas, leaders, planned: replicas, preferred: replicas, incoming: 0 },
            figures: access.node_figures().into_values().next(),
        };
        Ok(ClusterStatus {
            id: access.cluster_id().await?,
            node: node.id,
            version: 0,
            is_cut_off: false,
            controller: Some(node.id),
            protocol: *protocols.end(),
            nodes: vec![node],
            under_replicated: 0,
            leaderless: replicas - leaders,
            leaderless_topics,
            is_balancing: false,
            moving: 0,
            moves: Vec::new(),
        })
    }
}

pub fn address_text((host, port): &(String, u16)) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
