//! What a cluster decides: which nodes hold each partition, which of them leads, and which are in sync.
//!
//! The nodes agree on one sequence of [`Command`]s, and each applies it to its own copy of the
//! [`Metadata`]. That is all there is to the *controller*: the node that leads the agreement only puts
//! the commands in order, and reports which nodes have stopped answering.
//!
//! Records do not go through that sequence. A partition's leader sends them to its followers, by Kafka's
//! protocol of leader epochs and in-sync sets, and [`Leadership`] is what it knows of them.
//!
//! This crate does no I/O and reads no clock.

#![expect(missing_docs, reason = "only Tidelog uses this crate, so a plain name needs no comment")]

mod command;
mod controller;
mod leadership;
mod metadata;
mod node;
mod partition;
mod placement;
mod records;
#[cfg(test)]
mod tests;

pub use command::{Command, Founding, InSyncChange, Outcome, ReplicaChange};
pub use leadership::{FollowerState, Leadership, MAX_LAG, Needs, Progress};
pub use metadata::{INTERNAL_LOGS, Metadata, TopicLayout, TopicSpec};
pub use node::{Addresses, Node, NodeId, NodeState, Run};
pub use partition::{LogEnd, PartitionState, Trim};
pub use placement::DEFAULT_REPLICAS;
pub use records::{Change, RecordSet, Records};
