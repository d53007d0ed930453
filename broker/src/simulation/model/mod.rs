//! What the broker's clients may expect of it, given what they have asked and been told.
//!
//! The model shares no logic with the broker. While an outcome is unknown, the model allows every
//! possible one. Once the broker has shown an outcome, the model allows no other. A broken
//! invariant is a panic whose message begins with the invariant's number.

mod bookmarks;
mod catalog;
mod partition_model;
mod reads;
mod sent;
mod sequences;
mod transactions;

use std::collections::BTreeMap;

pub use bookmarks::{BookmarkCommit, Bookmarks};
pub use catalog::{Catalog, Definition};
pub use partition_model::PartitionModel;
pub use reads::ReadRecord;
pub use sent::{SentBatch, SentRecord};
pub use transactions::{Transactions, TxnId};

use tidelog_storage::log::LogId;

#[derive(Default)]
pub struct Model {
    pub catalog: Catalog,
    /// One for each partition of the topics in service.
    pub partitions: BTreeMap<LogId, PartitionModel>,
    pub transactions: Transactions,
    pub bookmarks: Bookmarks,
    /// The latest lease on each partition that a member has been told of.
    pub leases: BTreeMap<LogId, u64>,
}
