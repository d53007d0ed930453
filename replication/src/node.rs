//! A node, as the cluster's metadata describes it.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tidelog_storage::folder::DiskTrouble;
use uuid::Uuid;

/// The versions of the cluster's protocol that this release can work in.
///
/// A release that adds a command, a call or a stored format, or that changes what a command does, raises
/// the end of this range. It uses what is new only once [`Metadata::protocol`](crate::Metadata::protocol)
/// has reached that version, which shows that every node can read it.
pub const PROTOCOLS: RangeInclusive<u32> = 1..=1;

/// The number that the cluster has given a node. Numbers begin at 1, and none is given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The node that has formed a cluster, or a broker on its own.
    pub const FIRST: NodeId = NodeId(1);
}

/// Raft's own tests make their nodes' ids from numbers.
impl From<u64> for NodeId {
    fn from(number: u64) -> NodeId {
        NodeId(number.try_into().expect("a node's id has 32 bits"))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Tells the node's data folder from any other, so that a node which returns empty is a new one.
    pub folder: Uuid,
    /// Its address for other nodes.
    pub peer: String,
    pub rack: Option<String>,
    pub addresses: Addresses,
    pub release: Release,
    pub run: Run,
    /// The metadata's version when that run registered. What a node has said in an earlier
    /// incarnation counts for nothing.
    pub incarnation: u64,
    pub state: NodeState,
    pub duty: Duty,
    /// The metadata's version when its duty was last set. A request from before that comes too late.
    pub(crate) duty_set_at: u64,
    /// Whether it has been down for so long that its copies are made again elsewhere.
    pub is_lost: bool,
    /// Whether it is to be given its share of the copies, once it is up.
    pub(crate) needs_share: bool,
    pub trouble: Option<DiskTrouble>,
}

/// The software that a node runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub name: String,
    pub protocols: RangeInclusive<u32>,
}

/// What an operator wants of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    Full,
    /// It keeps its copies and leads nothing, so that it can be stopped.
    Draining,
    /// Its copies move to other nodes, and it is then removed from the cluster.
    Leaving,
}

/// Where clients reach a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub grpc: String,
    pub kafka: Option<(String, u16)>,
    pub http: Option<String>,
}

/// One start of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The data folder counts its starts, so an old copy of it repeats a number.
    pub number: u64,
    /// Random, to tell such a repeat from a message that has arrived twice.
    pub nonce: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    /// It is starting, or does not answer the controller. It leads nothing, and is in no in-sync set.
    Down,
    Up,
    /// It is still up, and is handing over the partitions that it leads.
    Stopping,
    /// It is down until its next run registers.
    Stopped,
}

impl Release {
    pub fn this() -> Release {
        Release { name: env!("CARGO_PKG_VERSION").to_owned(), protocols: PROTOCOLS }
    }
}

impl Node {
    /// A node that has yet to register. Until then, it is only known to speak the cluster's `protocol`.
    pub(crate) fn new(folder: Uuid, peer: String, rack: Option<String>, protocol: u32) -> Node {
        Node {
            folder,
            peer,
            rack,
            addresses: Addresses::default(),
            release: Release { name: String::new(), protocols: protocol..=protocol },
            run: Run::default(),
            incarnation: 0,
            state: NodeState::Down,
            duty: Duty::Full,
            duty_set_at: 0,
            is_lost: false,
            needs_share: true,
            trouble: None,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, NodeState::Up | NodeState::Stopping)
    }

    /// Whether it should be given partitions to lead, and new copies. Any node that is up leads a partition
    /// which no other can.
    pub fn is_fit(&self) -> bool {
        self.state == NodeState::Up && self.duty == Duty::Full && self.trouble.is_none()
    }
}
