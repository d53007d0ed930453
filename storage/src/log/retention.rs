//! Moving a log's start: by the TTL and the size cap.
//!
//! Space comes back a whole segment at a time, so a segment spans only a small part of the TTL and
//! of the cap. Readers do not wait for that: each read leaves out exactly the entries that have
//! expired.

use std::time::Duration;

use tidelog_config::TopicSettings;
use tidelog_protocol::{Offset, Timestamp};

use super::Log;
use super::format::Head;
use super::summary::Summary;

/// Keeps a very short TTL from making a file for every append.
const MIN_SPAN: Duration = Duration::from_secs(2);
/// A segment that is this late for deletion has its expired part erased by the cleaner.
const OVERDUE: Duration = Duration::from_secs(3);
const SEGMENTS_PER_CAP: u64 = 8;
const MIN_BYTES_UNDER_CAP: u64 = 4 << 10;

/// How much one segment may hold. A segment always takes its first entry, whatever its size.
#[derive(Clone, Copy)]
pub(super) struct SegmentLimits {
    pub bytes: u64,
    /// The longest time between its first and last appends.
    span: Duration,
}

impl SegmentLimits {
    pub fn of(settings: &TopicSettings) -> SegmentLimits {
        let under_cap = |cap: u64| (cap / SEGMENTS_PER_CAP).max(MIN_BYTES_UNDER_CAP);
        SegmentLimits {
            bytes: settings.segment_bytes.min(settings.max_bytes.map_or(u64::MAX, under_cap)),
            span: settings.ttl.map_or(Duration::MAX, |ttl| ttl / 10 + MIN_SPAN),
        }
    }

    pub fn fit(&self, segment: &Summary, next: &Head) -> bool {
        segment.len + next.entry_len() <= self.bytes
            && next.stamp.append_time.since(segment.first_append) <= self.span
    }
}

/// Records appended at this time or earlier have expired.
pub fn expiry_cutoff(now: Timestamp, settings: &TopicSettings) -> Option<Timestamp> {
    settings.ttl.filter(|_| !settings.paused).map(|ttl| now.minus(ttl))
}

/// The start that the size cap calls for: the oldest segments go while the rest still fill it.
pub(super) fn start_under_cap<'a>(
    segments: impl Iterator<Item = &'a Summary> + Clone,
    settings: &TopicSettings,
) -> Option<Offset> {
    let cap = settings.max_bytes.filter(|_| !settings.paused)?;
    let mut left: u64 = segments.clone().map(|segment| segment.len).sum();
    let over = segments.take_while(|segment| {
        left -= segment.len;
        left >= cap.max(1)
    });
    over.last().map(|segment| segment.end)
}

impl Log {
    /// Seals an old active segment, and marks whole segments for the next checkpoint to drop.
    /// It does no I/O.
    pub fn enforce_retention(&mut self, now: Timestamp, settings: &TopicSettings) {
        let cutoff = expiry_cutoff(now, settings);
        let is_expired = |segment: &Summary| cutoff.is_some_and(|time| segment.last_append <= time);
        if let Some(active) = &self.active {
            let lag = settings.max_compaction_lag.filter(|_| settings.compact);
            let max_age = SegmentLimits::of(settings).span.min(settings.segment_age);
            let max_age = lag.map_or(max_age, |lag| lag.min(max_age));
            if now.since(active.first_append) >= max_age || is_expired(active) {
                self.seal();
            }
        }
        self.seal_for_erasure(now);
        let expired = self.sealed.iter().take_while(|segment| is_expired(segment)).last();
        let expired = expired.map(|segment| segment.end);
        let capped = start_under_cap(self.segments().map(|segment| &**segment), settings);
        if let Some(start) = expired.max(capped) {
            // Uncommitted entries stay, and with them the rest of their segment.
            let limit = start.min(self.high_watermark);
            let gone = self.segments().take_while(|segment| segment.end <= limit).last();
            self.trim(gone.map_or(Offset(0), |segment| segment.end));
        }
    }

    /// Moves the start up to `offset` at once, because everything below it has expired.
    pub fn expire(&mut self, offset: Offset) {
        assert!(offset <= self.high_watermark, "only committed entries expire");
        if offset > self.start {
            self.start = offset;
            self.changed = true;
        }
    }

    /// Whether the oldest segment should be rewritten without its expired or trimmed records.
    pub fn needs_erasure(&self, now: Timestamp, settings: &TopicSettings) -> bool {
        self.is_overdue(now, settings) || self.is_erasure_due(now)
    }

    /// Whether the oldest segment holds long-expired records and is not about to go whole, which
    /// happens when the TTL has been shortened.
    fn is_overdue(&self, now: Timestamp, settings: &TopicSettings) -> bool {
        let (Some(cutoff), Some(oldest)) = (expiry_cutoff(now, settings), self.sealed.first())
        else {
            return false;
        };
        oldest.last_append > cutoff
            && cutoff.since(oldest.first_append) > SegmentLimits::of(settings).span + OVERDUE
    }
}
