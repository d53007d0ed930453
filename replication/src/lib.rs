//! What a cluster decides: which nodes hold each partition, which of them leads, and which are in sync.
//!
//! The nodes agree on one sequence of [`Command`]s, and each applies it to its own copy of the
//! [`Metadata`]. That is all there is to the *controller*: the node that leads the agreement only puts
//! the commands in order, reports which nodes have stopped answering, and [plans](Metadata::plan_moves)
//! which copies to move.
//!
//! Records do not go through that sequence. A partition's leader sends them to its followers, by Kafka's
//! protocol of leader epochs and in-sync sets, and [`Leadership`] is what it knows of them.
//!
//! | Module                  | Job                                                             |
//! |-------------------------|-----------------------------------------------------------------|
//! | `command`, `controller` | The changes that can be asked for, and applying them            |
//! | `metadata`, `layouts`   | What is agreed on, and the counts that are kept beside it       |
//! | `node`, `membership`    | One node, and the rules by which nodes come, pause and go       |
//! | `partition`, `moves`    | One partition's elections, and moving its copies and its leader |
//! | `placement`, `balance`  | Where new copies go, and which ones to move                     |
//! | `leadership`            | A leader's view of its followers                                |
//!
//! This crate does no I/O and reads no clock.

#![expect(missing_docs, reason = "only Tidelog uses this crate, so a plain name needs no comment")]

mod balance;
mod command;
mod controller;
mod layouts;
mod leadership;
mod membership;
mod metadata;
mod moves;
mod node;
mod partition;
mod placement;
mod records;
#[cfg(test)]
mod tests;

pub use command::{
    Command, Founding, InSyncChange, MoveRequest, Outcome, Registration, ReplicaChange,
};
pub use layouts::{Layouts, Load, TopicLayout};
pub use leadership::{FollowerState, Leadership, MAX_LAG, Needs, Progress};
pub use membership::{MAX_VOTERS, Objection};
pub use metadata::{INTERNAL_LOGS, Metadata, TopicSpec};
pub use moves::Move;
pub use node::{Addresses, Duty, Node, NodeId, NodeState, PROTOCOLS, Release, Run};
pub use partition::{LogEnd, PartitionState, Trim};
pub use placement::DEFAULT_REPLICAS;
pub use records::{Change, RecordSet, Records};
