//! A reader's isolation level.

/// What a reader sees of transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Isolation {
    /// Records below the last stable offset, except those of aborted transactions.
    #[default]
    Committed,
    /// Every record, whatever becomes of its transaction.
    Uncommitted,
}
