//! The cluster as gRPC and HTTP describe it. A broker on its own appears as a cluster of one node.

use std::net::{IpAddr, SocketAddr};

use tidelog_broker::access::{Access, ClusterCounts, ClusterView};
use tidelog_broker::cluster::NodeId;
use tidelog_protocol::Result;
use uuid::Uuid;

use super::Ports;

pub struct ClusterStatus {
    pub id: Uuid,
    /// The node that answers.
    pub node: NodeId,
    pub version: u64,
    pub is_cut_off: bool,
    pub nodes: Vec<NodeStatus>,
    pub under_replicated: u64,
    pub leaderless: u64,
}

pub struct NodeStatus {
    pub id: NodeId,
    pub peer: Option<String>,
    pub grpc: String,
    pub kafka: Option<String>,
    pub http: Option<String>,
    pub rack: Option<String>,
    pub is_up: bool,
    pub leaders: u64,
    pub replicas: u64,
}

impl ClusterStatus {
    /// The counts are 0 unless `with_counts` is set. `local_ip` is the address at which the caller has
    /// reached this broker. This blocks.
    pub async fn of(
        access: &Access,
        ports: Ports,
        local_ip: IpAddr,
        with_counts: bool,
    ) -> Result<ClusterStatus> {
        match access.cluster() {
            Some(view) => Ok(ClusterStatus::of_cluster(&view, with_counts)),
            None => ClusterStatus::of_lone_broker(access, ports, local_ip, with_counts).await,
        }
    }

    fn of_cluster(view: &ClusterView, with_counts: bool) -> ClusterStatus {
        let counts = if with_counts { view.counts() } else { ClusterCounts::default() };
        let nodes = view.metadata.nodes.iter().map(|(id, node)| NodeStatus {
            id: *id,
            peer: Some(node.peer.clone()),
            grpc: node.addresses.grpc.clone(),
            kafka: node.addresses.kafka.as_ref().map(address_text),
            http: node.addresses.http.clone(),
            rack: node.rack.clone(),
            is_up: node.is_up(),
            leaders: counts.leaders.get(id).copied().unwrap_or(0),
            replicas: counts.replicas.get(id).copied().unwrap_or(0),
        });
        ClusterStatus {
            id: view.metadata.id,
            node: view.node,
            version: view.metadata.version,
            is_cut_off: view.is_cut_off,
            nodes: nodes.collect(),
            under_replicated: counts.under_replicated,
            leaderless: counts.leaderless,
        }
    }

    async fn of_lone_broker(
        access: &Access,
        ports: Ports,
        local_ip: IpAddr,
        with_counts: bool,
    ) -> Result<ClusterStatus> {
        let (mut leaders, mut replicas) = (0, 0);
        for topic in if with_counts { access.topics() } else { Vec::new() } {
            let partitions = 0..topic.def.partitions();
            replicas += u64::from(topic.def.partitions());
            leaders += partitions.filter(|it| topic.placement(*it).leader.is_some()).count() as u64;
        }
        let address = |bound: SocketAddr, advertised: Option<&(String, u16)>| {
            let ip = if bound.ip().is_unspecified() { local_ip.to_canonical() } else { bound.ip() };
            advertised.map_or_else(|| SocketAddr::new(ip, bound.port()).to_string(), address_text)
        };
        let settings = access.settings();
        let node = NodeStatus {
            id: NodeId::FIRST,
            peer: None,
            grpc: address(ports.grpc, settings.grpc.advertised.as_ref()),
            kafka: ports.kafka.map(|it| address(it, settings.kafka.advertised.as_ref())),
            http: ports.http.map(|it| address(it, None)),
            rack: None,
            is_up: true,
            leaders,
            replicas,
        };
        Ok(ClusterStatus {
            id: access.cluster_id().await?,
            node: node.id,
            version: 0,
            is_cut_off: false,
            nodes: vec![node],
            under_replicated: 0,
            leaderless: replicas - leaders,
        })
    }
}

fn address_text((host, port): &(String, u16)) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
