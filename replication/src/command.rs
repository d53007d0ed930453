//! The changes that nodes ask for. A command may arrive late or twice, so each names the incarnation or
//! the version that it rests on, and changes nothing once that is over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidelog_storage::folder::DiskTrouble;
use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::metadata::TopicSpec;
use crate::node::{Addresses, Duty, NodeId, NodeState, Release, Run};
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
    Register(Box<Registration>),
    SetNodeState {
        node: NodeId,
        incarnation: u64,
        state: NodeState,
    },
    SetTrouble {
        node: NodeId,
        incarnation: u64,
        trouble: Option<DiskTrouble>,
    },
    /// Has the copies of a node that is down made again elsewhere.
    DeclareLost {
        node: NodeId,
        incarnation: u64,
    },
    /// An operator's wish, which rests on the metadata's version `seen`.
    SetDuty {
        node: NodeId,
        duty: Duty,
        seen: u64,
    },
    /// Forgets a node that is leaving, and has no copy left.
    RemoveNode(NodeId),
    Move(Vec<MoveRequest>),
    /// Has the controller even out the copies and the leaders.
    BeginBalancing,
    /// Ends the balancing that began at this version, unless another has been asked for since.
    EndBalancing(u64),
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
    /// Has these partitions handed to their preferred leaders, where those are in sync.
    PreferLeaders(Vec<LogId>),
    /// Lets the longest log that is at hand lead a partition which has no leader in `epoch`. That loses
    /// whatever only the other copies have.
    ElectUnclean {
        log: LogId,
        epoch: u64,
    },
    /// Changes nothing. Once its sender has applied it, that node knows all that was agreed before.
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub node: NodeId,
    pub run: Run,
    pub rack: Option<String>,
    pub addresses: Addresses,
    pub release: Release,
    /// Whether its last run ended with everything synced.
    pub was_clean: bool,
}

/// Asks for a partition to be kept on the nodes `to`, if it is still meant to be on the nodes `from`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveRequest {
    pub log: LogId,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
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
    /// The version of the protocol in which the cluster begins.
    pub protocol: u32,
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
    /// The replica is damaged, and its node means to empty it. That rests on the partition's `version`.
    Damaged {
        version: u64,
    },
    /// The leader of `epoch` has stopped taking writes, so its successor can take over.
    HandOver {
        epoch: u64,
    },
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
            Command::Register(_) => "register",
            Command::SetTrouble { .. } => "set a disk's trouble",
            Command::DeclareLost { .. } => "declare a node lost",
            Command::SetDuty { .. } => "set a node's duty",
            Command::RemoveNode(_) => "remove a node",
            Command::Move(_) => "move",
            Command::BeginBalancing => "begin balancing",
            Command::EndBalancing(_) => "end balancing",
            Command::ElectUnclean { .. } => "elect uncleanly",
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
