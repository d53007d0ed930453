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
    /// Up to 1,000 of the topics of those logs, as far as the caller may see them.
    pub leaderless_topics: Vec<String>,
    /// The id of the node that has answered.
    pub answered_by: u32,
    /// Whether that node has lost touch with the majority, so that all of this may be out of date.
    pub cut_off: bool,
    /// The id of the node that is the controller, if one is known.
    pub controller: Option<u32>,
    /// The version of their protocol that the nodes have agreed on.
    pub protocol: u32,
    /// Whether the cluster has yet to finish evening out its copies and leaders.
    pub balancing: bool,
    /// The moves that are under way.
    pub moves: Moves,
}

/// Partitions whose copies go from some nodes to others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moves {
    /// How many there are.
    pub count: u64,
    /// Up to 1,000 of them, of the topics that the caller may see.
    pub listed: Vec<PartitionMove>,
}

/// One partition's move. If `from` and `to` differ only in their order, no data is copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionMove {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: u32,
    /// The ids of the nodes that had its copies.
    pub from: Vec<u32>,
    /// The ids of the nodes that will have them, with the preferred leader first.
    pub to: Vec<u32>,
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
    /// How many partitions it leads while all nodes are up and in sync.
    pub preferred_leaders: u64,
    /// What an admin has asked of it.
    pub duty: NodeDuty,
    /// Whether it has been down for so long that its copies are made again elsewhere.
    pub lost: bool,
    /// Whether it votes on the cluster's metadata.
    pub voter: bool,
    /// `full`, `failing` or `slow` while the cluster is doing without its disk, and otherwise `ok`.
    pub disk: String,
    /// The release that it runs, unless it has yet to start.
    pub version: Option<String>,
    /// The size of its copies, unless it is down.
    pub stored_bytes: Option<u64>,
    /// The free space on its disk, unless it is down.
    pub free_bytes: Option<u64>,
}

/// What an admin has asked of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeDuty {
    /// It has its share of the copies and the leaders.
    Full,
    /// It keeps its copies and hands over what it leads, so that it can be stopped.
    Draining,
    /// Its copies move to other nodes, and it is then removed from the cluster.
    Leaving,
}

impl NodeDuty {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            NodeDuty::Full => "full",
            NodeDuty::Draining => "draining",
            NodeDuty::Leaving => "leaving",
        }
    }
}

/// Whether a node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// It serves.
    Up,
    /// It does not answer the controller, or is starting.
    Down,
    /// It serves, and is being drained or removed.
    Draining,
    /// A state that this version does not know.
    Unknown,
}

impl NodeState {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            NodeState::Up => "up",
            NodeState::Down => "down",
            NodeState::Draining => "draining",
            NodeState::Unknown => "unknown",
        }
    }
}

impl Node {
    fn from_wire(node: v1::Node) -> Node {
        let present = |text: String| Some(text).filter(|it| !it.is_empty());
        Node {
            duty: match node.duty() {
                v1::NodeDuty::Full => NodeDuty::Full,
                v1::NodeDuty::Draining => NodeDuty::Draining,
                v1::NodeDuty::Leaving => NodeDuty::Leaving,
            },
            id: node.id,
            peer: present(node.peer),
            grpc: node.grpc,
            kafka: present(node.kafka),
            http: present(node.http),
            rack: present(node.rack),
            state: match v1::NodeState::try_from(node.state) {
                Ok(v1::NodeState::Up) => NodeState::Up,
                Ok(v1::NodeState::Down) => NodeState::Down,
                Ok(v1::NodeState::Draining) => NodeState::Draining,
                Err(_) => NodeState::Unknown,
            },
            leaders: node.leaders,
            replicas: node.replicas,
            preferred_leaders: node.preferred_leaders,
            lost: node.lost,
            voter: node.voter,
            disk: node.disk,
            version: present(node.version),
            stored_bytes: node.stored_bytes,
            free_bytes: node.free_bytes,
        }
    }
}

impl Moves {
    fn from_wire(count: u64, moves: Vec<v1::PartitionMove>) -> Moves {
        let from_wire = |v1::PartitionMove { topic, partition, from, to }| PartitionMove {
            topic,
            partition,
            from,
            to,
        };
        Moves { count, listed: moves.into_iter().map(from_wire).collect() }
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
            leaderless_topics: reply.leaderless_topics,
            answered_by: reply.node,
            cut_off: reply.cut_off,
            controller: Some(reply.controller).filter(|id| *id != 0),
            protocol: reply.protocol,
            balancing: reply.balancing,
            moves: Moves::from_wire(reply.moving, reply.moves),
        })
    }

    /// Drains a node, resumes it, or begins to remove it. The cluster does the rest by itself, and
    /// [`Admin::cluster_status`] shows how far it has got.
    ///
    /// This fails if the change would put the majority, or the last copy of a partition, at risk.
    pub async fn set_node_duty(&self, node: u32, duty: NodeDuty) -> Result<()> {
        self.send_duty(node, duty, false).await
    }

    /// Fails if [`Admin::set_node_duty`] would, and changes nothing.
    pub async fn check_node_duty(&self, node: u32, duty: NodeDuty) -> Result<()> {
        self.send_duty(node, duty, true).await
    }

    async fn send_duty(&self, node: u32, duty: NodeDuty, dry_run: bool) -> Result<()> {
        let duty = match duty {
            NodeDuty::Full => v1::NodeDuty::Full,
            NodeDuty::Draining => v1::NodeDuty::Draining,
            NodeDuty::Leaving => v1::NodeDuty::Leaving,
        };
        let request = v1::SetNodeDutyRequest { node, duty: duty.into(), dry_run };
        call!(self.client, Overwrites, admin.set_node_duty(request)).await.map(drop)
    }

    /// Has the cluster even out its copies and leaders over the nodes, and returns the moves that this
    /// should take. It does not wait for them.
    pub async fn balance_cluster(&self) -> Result<Moves> {
        self.send_balance(false).await
    }

    /// Returns the moves that [`Admin::balance_cluster`] would take, and changes nothing.
    pub async fn plan_balance(&self) -> Result<Moves> {
        self.send_balance(true).await
    }

    async fn send_balance(&self, dry_run: bool) -> Result<Moves> {
        let request = v1::BalanceClusterRequest { dry_run };
        let reply = call!(self.client, Overwrites, admin.balance_cluster(request)).await?;
        Ok(Moves::from_wire(reply.planned, reply.moves))
    }
}
