//! Taking back append times that were stamped while the system clock was wrongly ahead.
//!
//! Append times rise along a log, and expiry and searches by time rely on that. So a single entry
//! from next year would hold every later one there too. No file is rewritten to undo this: an entry
//! counts as appended no later than its segment's summary says, so lowering the summary is enough.

use std::sync::Arc;

use tidelog_protocol::Timestamp;

use super::Log;

impl Log {
    /// Lowers the append times that the clock has shown to be wrong. Returns true if there were any.
    pub fn correct_append_times(&mut self, now: Timestamp) -> bool {
        let last = self.written.append_time;
        let limit = if last > now { self.store.clock.correction_for(last) } else { None };
        let Some(limit) = limit else { return false };
        self.lower_append_times(limit);
        true
    }

    /// Makes every entry count as appended no later than `limit`.
    pub(super) fn lower_append_times(&mut self, limit: Timestamp) {
        // Later entries go to a new segment, or they would raise this one's summary again.
        self.seal();
        let points = self.uncommitted.iter_mut().chain([&mut self.settled]);
        for end in points.map(|point| &mut point.end).chain([&mut self.written, &mut self.synced]) {
            end.append_time = end.append_time.min(limit);
        }
        self.order_append_times();
        self.changed = true;
    }

    /// Lowers each sealed segment's append times to the first append time of the segment after it.
    /// That also repeats a correction which a crash has undone, or a cleaning that began before the
    /// correction.
    pub(super) fn order_append_times(&mut self) {
        let active = self.active.as_ref().filter(|active| !active.is_empty());
        let mut limit = active.map_or(self.written.append_time, |active| active.first_append);
        for at in (0..self.sealed.len()).rev() {
            if self.sealed[at].last_append.max(self.sealed[at].first_append) > limit {
                Arc::make_mut(&mut self.sealed)[at].lower_append_times(limit);
                self.changed = true;
            }
            limit = self.sealed[at].first_append;
        }
    }
}
