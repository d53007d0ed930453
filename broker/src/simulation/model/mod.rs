//! What the broker's clients may expect of it, given what they have asked and been told.
//!
//! The model shares no logic with the broker. Where an outcome is unknown it allows each that is
//! possible, until the broker shows one. From then on it allows no other. A broken invariant is a
//! panic whose message begins with its number.

mod bookmarks;
mod catalog;
mod ledger;
mod reads;
mod sent;
mod sequences;
mod transactions;

use std::collections::BTreeMap;

pub use bookmarks::{Bookmarks, Mark};
pub use catalog::{Catalog, Definition};
pub use ledger::Ledger;
pub use reads::Seen;
pub use sent::{Content, Sent};
pub use transactions::{Transactions, TxnId};

use tidelog_storage::log::LogId;

#[derive(Default)]
pub struct Model {
    pub catalog: Catalog,
    /// One for each partition of the topics in service.
    pub ledgers: BTreeMap<LogId, Ledger>,
    pub transactions: Transactions,
    pub bookmarks: Bookmarks,
    /// The latest lease on each partition that a member has been told of.
    pub leases: BTreeMap<LogId, u64>,
}
