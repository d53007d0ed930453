//! The changes that nodes ask for. A command may arrive late or twice, so each names the incarnation or
//! the version that it rests on, and changes nothing once that is over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::metadata::TopicSpec;
use crate::node::{Addresses, NodeId, NodeState, Run};
use crate::partition::{LogEnd, Trim};
use crate::records::{Change, RecordSet, Records};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Makes a cluster of one node.
    Form(Box<Founding>),
    /// Gives a data folder a node id. It takes over the replicas of any node that had the same address.
    AddNode {
        folder: Uuid,
        peer: String,
        rack: Option<String>,
    },
    /// Begins a node's new incarnation. The node is down until it answers the controller.
    Register {
        node: NodeId,
        run: Run,
        rack: Option<String>,
        addresses: Addresses,
        was_clean: bool,
    },
    SetNodeState {
        node: NodeId,
        incarnation: u64,
        state: NodeState,
    },
    /// Changes the catalog or the accounts, if they are still at the version `base`.
    Write {
        id: Uuid,
        set: RecordSet,
        base: u64,
        changes: Vec<Change>,
        topic: Option<TopicSpec>,
    },
    /// What one node has to say of its replicas.
    ChangeReplicas {
        node: NodeId,
        incarnation: u64,
        changes: Vec<(LogId, ReplicaChange)>,
    },
    /// Says that a node has removed the files of these deleted topics.
    Cleared {
        node: NodeId,
        topics: Vec<Uuid>,
    },
    Trim(Vec<(LogId, Trim)>),
    /// Hands these partitions to their preferred leaders, where those are in sync.
    PreferLeaders(Vec<LogId>),
    /// Changes nothing. Once its sender has applied it, that node knows all that was agreed before.
    Barrier,
}

/// A cluster's first node, and what its data folder holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founding {
    pub id: Uuid,
    pub folder: Uuid,
    pub peer: String,
    pub rack: Option<String>,
    pub catalog: Records,
    pub accounts: Records,
    pub topics: Vec<TopicSpec>,
    /// No log of the folder has been in a later leader epoch than this.
    pub epoch: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaChange {
    /// The leader asks for another in-sync set.
    InSync(InSyncChange),
    /// The replica cannot serve.
    Offline {
        may_have_lost: bool,
    },
    Online,
    /// Where the replica's log ends, while the partition has no leader in `epoch`.
    End {
        epoch: u64,
        end: LogEnd,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSyncChange {
    /// The partition's version that the leader has seen.
    pub version: u64,
    /// The new set, with the incarnation in which each member has been seen to be in sync.
    pub members: BTreeMap<NodeId, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The metadata's version after the command.
    pub version: u64,
    /// Whether the command, or an earlier copy of it, has taken effect.
    pub is_accepted: bool,
}

impl std::fmt::Display for Command {
    /// Only the kind is shown, since the accounts hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Command::Form(_) => "form",
            Command::AddNode { .. } => "add a node",
            Command::Register { .. } => "register",
            Command::SetNodeState { .. } => "set a node's state",
            Command::Write { .. } => "write",
            Command::ChangeReplicas { .. } => "change replicas",
            Command::Cleared { .. } => "cleared",
            Command::Trim(_) => "trim",
            Command::PreferLeaders(_) => "prefer leaders",
            Command::Barrier => "barrier",
        })
    }
}
