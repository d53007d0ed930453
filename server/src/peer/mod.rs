//! The peer port, and all that makes this process a node of a cluster.
//!
//! | Module                            | Job                                                   |
//! |-----------------------------------|-------------------------------------------------------|
//! | `start`                           | Opens the broker as a node, in the right order        |
//! | `folder`, `healing`               | Joins afresh if the data folder has lost a part       |
//! | `stopped`                         | Reads or recovers a stopped node's folder             |
//! | `forming`                         | Finds the cluster, or forms one                       |
//! | `raft`, `raft_network`            | Agrees on the metadata                                |
//! | `store`, `state_machine`          | Keeps the node's identity, Raft's log and snapshots   |
//! | `patient_file`                    | Has that file's writes wait while the disk is full    |
//! | `connections`, `listener`         | Carries requests to the other nodes, and from them    |
//! | `frames`, `tls`                   | The bytes on those connections                        |

mod connections;
mod folder;
mod forming;
mod frames;
mod healing;
mod listener;
mod patient_file;
mod raft;
mod raft_network;
mod router;
mod start;
mod state_machine;
mod stopped;
mod store;
mod tls;

pub use folder::is_marked;
pub use start::{Node, secret};
pub use stopped::{StoppedNode, is_recovering};
