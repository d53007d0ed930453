//! Trimming a log, and getting the trimmed records off the disk.
//!
//! A trim moves the start, and the segments below it are deleted whole. The cleaner then *erases*
//! the trimmed part of the segment in which the start lies, by rewriting that segment.

use std::time::Duration;

use tidelog_protocol::{Offset, Timestamp};

use super::{Log, Segment};

/// A segment up to this size is always rewritten at once.
const CHEAP_ERASURE_BYTES: u64 = 1 << 20;
/// A log that is trimmed again and again has a large segment rewritten no more often than this.
const ERASURE_INTERVAL: Duration = Duration::from_secs(300);

impl Log {
    /// Moves the start up to `offset` with the next checkpoint, so that no reader sees a start
    /// which a crash could take back.
    pub fn trim(&mut self, offset: Offset) {
        assert!(offset <= self.high_watermark, "the start cannot pass the high watermark");
        if offset > self.next_start {
            self.next_start = offset;
            self.changed = true;
        }
        if offset == self.written.offset {
            self.seal();
        }
    }

    /// How far trims, and the deletion of whole segments, have moved the start. The start itself is
    /// higher if a part of the oldest segment has expired.
    pub fn trimmed_to(&self) -> Offset {
        self.next_start.min(self.start)
    }

    /// Whether a segment that a backup would take still has records below `offset`.
    pub fn has_unerased_below(&self, offset: Offset) -> bool {
        self.unerased_segment(offset).is_some()
    }

    fn unerased_segment(&self, offset: Offset) -> Option<&Segment> {
        let oldest = self.segments().find(|segment| segment.end > self.start);
        oldest.filter(|segment| segment.base.max(self.erased_to) < offset)
    }

    /// Makes the next erasure due at once.
    pub fn erase_without_delay(&mut self, now: Timestamp) {
        self.last_erased = None;
        self.seal_for_erasure(now);
    }

    /// The cleaner rewrites only sealed segments.
    pub(super) fn seal_for_erasure(&mut self, now: Timestamp) {
        if self.sealed.is_empty() && self.is_erasure_due(now) {
            self.seal();
        }
    }

    /// Whether the oldest segment should be rewritten without its trimmed part.
    pub(super) fn is_erasure_due(&self, now: Timestamp) -> bool {
        let start = self.trimmed_to();
        let Some(oldest) = self.unerased_segment(start) else { return false };
        let is_mostly_trimmed = start.since(oldest.base) >= oldest.end.since(start);
        // The clock may have gone back since the last erasure.
        let has_rested = self
            .last_erased
            .is_none_or(|last| now.since(last).max(last.since(now)) >= ERASURE_INTERVAL);
        has_rested || is_mostly_trimmed || oldest.len <= CHEAP_ERASURE_BYTES || self.store.is_full()
    }
}
