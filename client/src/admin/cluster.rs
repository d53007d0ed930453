//! The cluster and its nodes.

use tidelog_proto::v1;

use crate::call::call;
use crate::{Admin, Result};

/// How a cluster is doing, as one of its nodes knows it. A broker on its own is a cluster of one
/// node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// A UUID.
    pub id: String,
    /// The nodes, by id.
    pub nodes: Vec<Node>,
    /// How many logs have a copy that is not in sync. The brokers' own logs count too, and so does
    /// the cluster's metadata while it lacks a voter.
    pub under_replicated: u64,
    /// How many logs have no leader.
    pub leaderless: u64,
    /// The id of the node that has answered.
    pub answered_by: u32,
    /// Whether that node has lost touch with the majority, so that all of this may be out of date.
    pub cut_off: bool,
}

/// One broker of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The number that the cluster gave it.
    pub id: u32,
    /// Its address for other nodes, unless it is a broker on its own.
    pub peer: Option<String>,
    /// Its gRPC address.
    pub grpc: String,
    /// Its Kafka address, unless that listener is off.
    pub kafka: Option<String>,
    /// Its HTTP address, unless that listener is off.
    pub http: Option<String>,
    /// Its rack, if it has one.
    pub rack: Option<String>,
    /// Whether it serves.
    pub state: NodeState,
    /// How many partitions it leads.
    pub leaders: u64,
    /// How many partitions it has a copy of.
    pub replicas: u64,
}

/// Whether a node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// It serves.
    Up,
    /// It does not answer the controller, or is starting.
    Down,
    /// A state that this version does not know.
    Unknown,
}

impl NodeState {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            NodeState::Up => "up",
            NodeState::Down => "down",
            NodeState::Unknown => "unknown",
        }
    }
}

impl Node {
    fn from_wire(node: v1::Node) -> Node {
        let present = |text: String| Some(text).filter(|it| !it.is_empty());
        Node {
            id: node.id,
            peer: present(node.peer),
            grpc: node.grpc,
            kafka: present(node.kafka),
            http: present(node.http),
            rack: present(node.rack),
            state: match v1::NodeState::try_from(node.state) {
                Ok(v1::NodeState::Up) => NodeState::Up,
                Ok(v1::NodeState::Down) => NodeState::Down,
                Err(_) => NodeState::Unknown,
            },
            leaders: node.leaders,
            replicas: node.replicas,
        }
    }
}

impl Admin {
    /// Returns the cluster's nodes, and how many logs lack a copy or a leader.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let request = v1::GetClusterRequest { topics: Vec::new(), counts: true };
        let reply = call!(self.client, Reads, admin.get_cluster(request)).await?;
        Ok(ClusterStatus {
            id: reply.id,
            nodes: reply.nodes.into_iter().map(Node::from_wire).collect(),
            under_replicated: reply.under_replicated,
            leaderless: reply.leaderless,
            answered_by: reply.node,
            cut_off: reply.cut_off,
        })
    }
}
