//! What a node needs from outside the broker: a network, timers, and agreement on the metadata.
//!
//! The server provides them with sockets and Raft, and the simulation with a network that misbehaves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidelog_protocol::Result;
use tidelog_replication::{Addresses, Command, Metadata, NodeId, Outcome, Release, Run};

use super::watch::Watch;

/// A node that has been given its place in a cluster.
pub struct Member {
    pub id: NodeId,
    pub run: Run,
    pub addresses: Addresses,
    pub release: Release,
    pub platform: Arc<dyn Platform>,
    pub consensus: Arc<dyn Consensus>,
}

/// Its futures can be polled on any thread.
pub trait Platform: Send + Sync {
    /// Runs a task on threads that may block on the local disk, until the node stops.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()>;

    /// Sends `message` at once to the node `to` at `address`. The future has no time limit.
    fn send(
        &self,
        to: NodeId,
        address: &str,
        lane: Lane,
        message: Message,
    ) -> BoxFuture<'static, Result<Bytes, SendError>>;
}

pub trait Consensus: Send + Sync {
    /// The metadata as far as this node has learnt it.
    fn metadata(&self) -> &Watch<Arc<Metadata>>;

    /// Makes one attempt, of limited length, to have the cluster apply `command`. An error of the kind
    /// `Unavailable` means that it will not be applied.
    fn propose(&self, command: Command) -> BoxFuture<'static, Result<Outcome>>;

    /// Whether this node is the controller, and a majority has just confirmed that.
    fn is_controller(&self) -> bool;

    /// The agreement as this node knows it.
    fn quorum(&self) -> Quorum;

    /// Tells that nothing listens at a node's address, so that no timeout need be waited for.
    fn notice_gone(&self, node: NodeId);
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quorum {
    pub controller: Option<NodeId>,
    /// Rises with each election of a controller.
    pub term: u64,
    /// How many entries of the agreed log are committed.
    pub committed: u64,
    pub voters: BTreeSet<NodeId>,
    /// How many entries each node has. Only the controller knows that.
    pub log_ends: BTreeMap<NodeId, u64>,
}

/// Each lane has a connection of its own, so that no heartbeat waits behind records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lane {
    Control,
    Replication,
    /// For what a node does on a client's behalf.
    Forwarding,
}

/// A request from one node to another.
#[derive(Clone, Debug)]
pub struct Message {
    /// The [name](super::Call::NAME) of its type.
    pub name: String,
    /// The receiver has to act on this version of the metadata, or a later one.
    pub version: u64,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// Nothing listens at the address, so the message was not sent.
    Refused,
    NotSent,
    /// The message may or may not have arrived.
    Lost,
}
