//! What the checkpoint knows of the journal that a crash has left.

use super::Checkpoints;
use crate::log::journal::JournalUse;

impl Checkpoints {
    /// Whether any log may have records whose only synced copy is in the journal.
    pub fn is_journal_in_use(&self) -> bool {
        self.logs.values().any(|state| state.journal == JournalUse::InUse)
    }

    /// Whether the checkpoint says which logs use the journal. A checkpoint of format 1 does not.
    pub fn names_journal_users(&self) -> bool {
        self.saved_clock.is_some()
    }

    /// Records, as of the next [`Checkpoints::rewrite`], that the journal has been replayed. If the
    /// journal `was_damaged`, the logs that used it wait for a repair.
    pub fn release_journal(&mut self, was_damaged: bool) {
        for state in self.logs.values_mut().filter(|state| state.journal == JournalUse::InUse) {
            state.journal = if was_damaged { JournalUse::Lost } else { JournalUse::Unused };
        }
    }
}
