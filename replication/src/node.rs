//! A node, as the cluster's metadata describes it.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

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
    pub run: Run,
    /// The metadata's version when that run registered. What a node has said in an earlier
    /// incarnation counts for nothing.
    pub incarnation: u64,
    pub state: NodeState,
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
    /// It is stopping, and stays down until its next run registers.
    Stopped,
}

impl Node {
    pub(crate) fn new(folder: Uuid, peer: String, rack: Option<String>) -> Node {
        let (addresses, run) = Default::default();
        Node { folder, peer, rack, addresses, run, incarnation: 0, state: NodeState::Down }
    }

    pub fn is_up(&self) -> bool {
        self.state == NodeState::Up
    }
}
