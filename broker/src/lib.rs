//! The services of one Tidelog node, and the only way for a listener to call them.
//!
//! Each service owns its state and its background tasks, and uses only the services after it:
//!
//! | Service        | Owns                                                                  |
//! |----------------|-----------------------------------------------------------------------|
//! | `Queues`       | The queues' coordinator, with its leases and dead letters             |
//! | `Transactions` | The transaction coordinator                                           |
//! | `Topics`       | The catalog of topics, and the producer ids                           |
//! | `Groups`       | The group coordinator, with its members and bookmarks                 |
//! | `Accounts`     | Users, tokens and rules                                               |
//! | `Partitions`   | The data folder, and the partitions of every topic that is in service |
//!
//! In a [`cluster`], each node has all six. A service passes a request on when another node leads the log
//! that it is about.
//!
//! A [`Broker`] holds one of each. Listeners cannot reach them directly. They have an
//! [`access::Access`] for each caller, which checks a right and returns a handle for what that right
//! allows:
//!
//! ```text
//! let written = access.write(&topic, transaction)?.append(batches, options).await?;
//! ```
//!
//! A call may read or write the local disk, so listeners make it through [`threads`]. No call keeps a
//! thread while it waits for a commit: it is either `async`, or it returns a [`PendingCommit`].

#![expect(missing_docs, reason = "only Tidelog uses this crate, so a plain name needs no comment")]

pub mod access;
mod accounts;
mod background;
mod backup;
mod broker;
pub mod cluster;
mod commit;
pub mod filter;
mod forwarded_append;
mod groups;
mod history;
pub mod memory;
pub mod meters;
mod node;
pub mod offline;
mod partitions;
mod peer;
mod pipeline;
mod queues;
pub mod reader;
mod running_clock;
mod shared_log;
mod state_log;
pub mod threads;
mod topics;
mod transactions;

#[cfg(test)]
mod cluster_simulation;
#[cfg(test)]
#[path = "../../tests/fuzz/seeded.rs"]
mod seeded;
#[cfg(test)]
mod simulation;
#[cfg(any(test, fuzzing))]
mod testing;
#[cfg(test)]
mod tests;

pub use background::BackgroundTask;
pub use broker::{Broker, CLUSTER_FILE, OpenError};
pub use commit::PendingCommit;
pub use groups::{
    MemberDescription, Move, NewBookmark, PartitionBookmark, PartitionLag, Progress, Seek, SeekTo,
};
pub use history::Sample;
pub use partitions::{
    BatchTarget, FetchBudget, Fetched, Located, PartitionStats, PartitionedRecords, Placement,
    ReadFrom, Topic, TopicFigures, Totals, Trimmed,
};
pub use pipeline::Pipeline;
pub use queues::{Depth, Job, NewQueue, QueueStatus, QueuedRecord, Wanted};
pub use tidelog_storage::folder::{DiskState, DiskTrouble, stopping};
pub use topics::Altered;
pub use transactions::{TransactionStatus, TxnProducer};
