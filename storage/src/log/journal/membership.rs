//! Which logs may depend on the journal.
//!
//! If the journal is damaged or missing after a crash, it cannot tell whose records it held. So a
//! log uses the journal only while the checkpoint says that it may. The checkpoint withdraws that
//! soon after the log's last small append has been synced in its own segments.

use std::time::Duration;

use crate::log::{Log, LogId};

/// A log that is written less often than this needs a sync of its own for each write anyway.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// What the checkpoint says of one log and the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JournalUse {
    /// Every acknowledged entry is in the log's own files.
    #[default]
    Unused = 0,
    /// The journal may hold the only synced copy of the log's last entries.
    InUse = 1,
    /// The journal was in use, and has been lost. The log waits for a repair.
    Lost = 2,
}

#[derive(Default)]
pub(in crate::log) struct Membership {
    /// Whether the journal could have taken an append since the last review.
    pub had_small_append: bool,
    /// The monotonic time at which the log counts as idle.
    idle_at: Duration,
    /// Whether the next checkpoint should let the log use the journal.
    is_wanted: bool,
    /// Whether the checkpoint lets the log use the journal now.
    pub is_granted: bool,
}

impl Log {
    /// Decides what the next checkpoint says of this log and the journal. Returns true if the log
    /// has a use for the journal, even if the journal is not ready.
    pub fn review_journal_use(&mut self, elapsed: Duration, is_ready: bool) -> bool {
        let membership = &mut self.writer.membership;
        if std::mem::take(&mut membership.had_small_append) {
            membership.idle_at = elapsed.saturating_add(IDLE_AFTER);
        }
        let has_use = self.has_use_for_journal(elapsed);
        let is_wanted = has_use && is_ready;
        self.changed |=
            std::mem::replace(&mut self.writer.membership.is_wanted, is_wanted) != is_wanted;
        has_use
    }

    fn has_use_for_journal(&self, elapsed: Duration) -> bool {
        // The broker cannot start without these two logs, so a lost journal must not affect them.
        let is_essential = [LogId::CATALOG, LogId::ACCOUNTS].contains(&self.id);
        elapsed < self.writer.membership.idle_at && !is_essential
    }

    /// Whether the log has a use for the journal, and may not use it yet.
    pub fn awaits_journal(&self, elapsed: Duration) -> bool {
        self.has_use_for_journal(elapsed) && !self.writer.membership.is_granted
    }

    /// What the next checkpoint says. If that withdraws the journal, the log stops using it now,
    /// before the checkpoint is written.
    pub(in crate::log) fn next_journal_use(&mut self) -> JournalUse {
        let membership = &mut self.writer.membership;
        membership.is_granted &= membership.is_wanted || self.written != self.synced;
        match membership.is_wanted || membership.is_granted {
            true => JournalUse::InUse,
            false => JournalUse::Unused,
        }
    }
}
