//! What a reader sees of transactions.

/// What a reader sees of transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// No aborted record, and nothing from the first record of an open transaction on.
    #[default]
    Committed,
    /// Every record, whatever becomes of its transaction.
    Uncommitted,
}
