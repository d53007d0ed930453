//! All that the nodes of a cluster agree on. A clone is cheap, and shares what a later change leaves alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdSet;
use serde::{Deserialize, Serialize};
use tidelog_storage::folder::DiskTrouble;
use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::layouts::Layouts;
use crate::node::{Node, NodeId};
use crate::partition::PartitionState;
use crate::records::{RecordSet, Records};

/// The coordinators' logs, which are replicated like partitions. They are the topic with the nil id.
pub const INTERNAL_LOGS: [LogId; 3] = [LogId::BOOKMARKS, LogId::TRANSACTIONS, LogId::QUEUES];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// How many commands have been applied.
    pub version: u64,
    /// The cluster's id, which is nil until it has been formed.
    pub id: Uuid,
    pub nodes: Arc<BTreeMap<NodeId, Node>>,
    pub topics: Layouts,
    /// The latest of the [protocol's versions](crate::PROTOCOLS) that all nodes have spoken at one time.
    pub protocol: u32,
    /// The version at which the copies were last asked to be evened out, until they are.
    pub balancing_since: Option<u64>,
    /// The data folders of the nodes that have been removed, which may not come back.
    pub removed: OrdSet<Uuid>,
    /// The topics that have been deleted, until every node has removed its files.
    pub(crate) deleted: BTreeMap<Uuid, DeletedTopic>,
    pub(crate) last_node: u32,
    pub(crate) catalog: Arc<Records>,
    pub(crate) accounts: Arc<Records>,
}

/// What the controller has to know of a topic's definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSpec {
    pub id: Uuid,
    /// The key of its definition in the catalog.
    pub key: Bytes,
    pub is_deleted: bool,
    pub partitions: u32,
    /// How many copies were asked for, if any number was.
    pub replicas: Option<u32>,
    pub min_in_sync: Option<u32>,
    /// Whether a record is synced before it is committed.
    pub is_sync: bool,
    /// Whether a replica that lacks committed records may lead when no other can.
    pub allows_unclean_election: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeletedTopic {
    pub key: Bytes,
    /// The nodes that may still have its files.
    pub nodes: BTreeSet<NodeId>,
}

impl TopicSpec {
    pub(crate) fn internal() -> TopicSpec {
        TopicSpec {
            id: Uuid::nil(),
            key: Bytes::new(),
            is_deleted: false,
            partitions: 0,
            replicas: None,
            min_in_sync: None,
            is_sync: true,
            allows_unclean_election: false,
        }
    }

    pub(crate) fn partition_numbers(&self) -> Vec<u32> {
        match self.id.is_nil() {
            true => INTERNAL_LOGS.map(|log| log.partition).into(),
            false => (0..self.partitions).collect(),
        }
    }

    /// Whether a leader may lack records that a follower has as committed.
    pub fn may_lose_records(&self) -> bool {
        !self.is_sync || self.allows_unclean_election
    }
}

impl Metadata {
    pub fn records(&self, set: RecordSet) -> &Arc<Records> {
        match set {
            RecordSet::Catalog => &self.catalog,
            RecordSet::Accounts => &self.accounts,
        }
    }

    pub fn partition(&self, log: LogId) -> Option<&PartitionState> {
        self.topics.get(&log.topic)?.partitions.get(&log.partition).map(Arc::as_ref)
    }

    /// Every partition, and the coordinators' logs.
    pub fn logs(&self) -> impl Iterator<Item = (LogId, &PartitionState)> {
        self.topics.values().flat_map(|topic| topic.logs())
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(Node::is_up)
    }

    pub fn is_fit(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(Node::is_fit)
    }

    /// Whether the node is up, and its disk is full.
    pub fn is_full(&self, node: NodeId) -> bool {
        self.is_up(node) && self.nodes[&node].trouble == Some(DiskTrouble::Full)
    }

    /// Whether `node` may delete what it has kept of a damaged copy. Either its new copy is in sync with
    /// another, or it lacks the room for that, and enough others are in sync.
    pub fn can_spare_old_copy(&self, node: NodeId, state: &PartitionState) -> bool {
        if state.in_sync.contains(&node) {
            state.in_sync.len() > 1
        } else {
            self.is_full(node) && state.has_enough_in_sync()
        }
    }

    /// Whether `incarnation` is the node's present one.
    pub fn is_current(&self, node: NodeId, incarnation: u64) -> bool {
        self.nodes.get(&node).is_some_and(|it| it.incarnation == incarnation)
    }

    pub fn node_with_folder(&self, folder: Uuid) -> Option<(NodeId, &Node)> {
        self.nodes.iter().find(|(_, node)| node.folder == folder).map(|(id, node)| (*id, node))
    }

    /// The deleted topics whose files `node` has not yet said that it has removed.
    pub fn topics_to_clear(&self, node: NodeId) -> Vec<Uuid> {
        self.deleted.iter().filter(|(_, it)| it.nodes.contains(&node)).map(|(id, _)| *id).collect()
    }
}
