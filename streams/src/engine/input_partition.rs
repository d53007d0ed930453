//! The watermark of one partition of an input.
//!
//! A watermark promises that no earlier time is still to come. By event time it is the latest time
//! so far, less the allowed lateness. By append or processing time it follows that clock. A
//! partition that has had no record for a while is *idle*, and does not hold back the watermarks of
//! the steps.

use serde::{Deserialize, Serialize};

use super::collector::Collector;
use super::watermarks::Progress;
use crate::time::{END_OF_INPUT, NO_WATERMARK, Time, millis};

/// An event time that is more than this many milliseconds after its append time comes from a wrong
/// clock, and moves no watermark.
const MAX_AHEAD: i64 = 3_600_000;
/// How many milliseconds a watermark by append time stays behind the broker's clock. An append
/// reads the clock shortly before it gets its offset.
const DRIFT: i64 = 1000;
/// How many commits a partition may be read ahead of one that has a backlog. Another copy's watermark
/// takes a few commits to arrive, and that delay must not look like a lead.
pub(super) const MAX_LEAD: usize = 8;

/// The times of an input record, in epoch milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct RecordTimes {
    pub event_time: i64,
    pub append_time: i64,
    /// Whether the input takes event times from values and this value has none, so that `event_time`
    /// is the record's own. That may come from another clock, so it must not move the watermark.
    pub is_fallback: bool,
}

/// What is stored as JSON in the partition's bookmark, for whichever copy reads the partition next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct BookmarkMetadata {
    /// The largest time of any record.
    latest: Option<i64>,
    /// When the job last read a record here, or else started reading.
    heard_at: i64,
}

#[derive(Debug)]
pub struct InputPartition {
    time: Option<Time>,
    lateness: i64,
    metadata: BookmarkMetadata,
    watermark: i64,
    is_idle: bool,
    /// The job's clock when the current record was read.
    pub(super) now: i64,
    /// Whether the reader knows its offset. Until it does there is no bookmark, so no watermark may
    /// be announced.
    pub has_position: bool,
    /// The next offset to read, as of the last `set_position`.
    position: u64,
    is_behind: bool,
    /// The watermark at each of the last commits for which a record was read, the latest first.
    pub(super) history: [i64; MAX_LEAD + 1],
    announced: Option<Progress>,
}

impl InputPartition {
    /// Resumes from a bookmark's metadata, or starts afresh if [`InputPartition::metadata`] did not write that
    /// text.
    pub fn new(time: Option<Time>, metadata: &str, now: i64) -> InputPartition {
        let metadata = serde_json::from_str(metadata)
            .unwrap_or(BookmarkMetadata { latest: None, heard_at: now });
        let lateness = if let Some(Time::Event { lateness }) = time { millis(lateness) } else { 0 };
        let watermark =
            time.and(metadata.latest).map_or(NO_WATERMARK, |it| it.saturating_sub(lateness));
        InputPartition {
            time,
            lateness,
            metadata,
            watermark,
            is_idle: false,
            now,
            has_position: false,
            position: 0,
            is_behind: false,
            history: [NO_WATERMARK; _],
            announced: None,
        }
    }

    pub fn metadata(&self) -> String {
        serde_json::to_string(&self.metadata).expect("numbers are JSON")
    }

    /// Gives the current element its time and the watermark so far, and then advances the watermark.
    #[inline]
    pub fn admit(&mut self, times: RecordTimes, out: &mut Collector) {
        let time = match self.time {
            None | Some(Time::Event { .. }) => times.event_time,
            Some(Time::Append) => times.append_time,
            Some(Time::Processing) => self.now.max(self.watermark),
        };
        // Append time and processing time never go back, so a record's own time is its watermark.
        let is_clock = matches!(self.time, Some(Time::Append | Time::Processing));
        let watermark = if is_clock { self.watermark.max(time) } else { self.watermark };
        (out.current.time, out.current.watermark) = (time, watermark);
        (self.metadata.heard_at, self.is_idle) = (self.now, false);
        let is_ahead = time > times.append_time.saturating_add(MAX_AHEAD);
        match self.time {
            None => {}
            Some(Time::Event { .. }) if times.is_fallback => {}
            Some(Time::Event { .. }) if is_ahead => out.contents.counts.ahead += 1,
            Some(_) => {
                self.metadata.latest = self.metadata.latest.max(Some(time));
                self.watermark = self.watermark.max(time.saturating_sub(self.lateness));
            }
        }
    }

    /// Records the next offset to read, and how many offsets are unread if that is known. The
    /// partition has a backlog if more is unread than was read since the last call.
    pub fn set_position(&mut self, position: u64, unread: Option<u64>) {
        let before = std::mem::replace(&mut self.position, position);
        if before != position {
            self.history.rotate_right(1);
            self.history[0] = self.watermark;
        }
        let read = self.announced.map_or(0, |_| position.saturating_sub(before));
        self.is_behind = unread.is_none_or(|unread| unread > read)
            && matches!(self.time, Some(Time::Event { .. } | Time::Append));
    }

    /// Returns the watermark if the partition has a backlog.
    pub fn backlog(&self) -> Option<i64> {
        self.is_behind.then_some(self.watermark)
    }

    /// Advances a watermark by processing time, which moves even without records.
    pub fn tick(&mut self, now: i64) {
        if self.time == Some(Time::Processing) {
            self.watermark = self.watermark.max(now);
        }
    }

    /// Whether the watermark or the idleness would change if the partition proved to be read to its
    /// end.
    pub fn needs_end_offset(&self, now: i64, idle_after: i64) -> bool {
        let idle_for = now.saturating_sub(self.metadata.heard_at);
        match self.time {
            _ if self.watermark == END_OF_INPUT => false,
            None | Some(Time::Processing) => false,
            Some(Time::Append) => true,
            Some(_) => idle_for >= idle_after && !self.is_idle,
        }
    }

    /// Records that everything which the partition held at the job's time `then` has been read.
    /// `complete_at` is the broker's clock at that moment.
    pub fn caught_up(&mut self, then: i64, complete_at: Option<i64>, idle_after: i64) {
        self.is_idle |= then.saturating_sub(self.metadata.heard_at) >= idle_after;
        if let (Some(Time::Append), Some(time)) = (self.time, complete_at) {
            self.watermark = self.watermark.max(time.saturating_sub(DRIFT));
        }
    }

    /// Makes the partition idle for good, because it has been read to the end that its source
    /// gives.
    pub fn set_idle_for_good(&mut self) {
        (self.is_idle, self.position) = (true, u64::MAX);
    }

    /// Restarts the wait for idleness, after a time in which the job could not have received
    /// records.
    pub fn restart_idle_timer(&mut self, now: i64) {
        self.metadata.heard_at = now;
    }

    /// Ends the input, so that the partition holds no window open.
    pub fn finish(&mut self) {
        (self.watermark, self.is_idle) = (END_OF_INPUT, false);
    }

    /// Returns the partition's progress if it has changed since the last call.
    pub fn new_progress(&mut self) -> Option<Progress> {
        let progress = Progress {
            watermark: self.watermark,
            idle_at: self.is_idle.then_some(self.position),
            is_behind: self.is_behind,
        };
        (self.has_position && self.announced.replace(progress) != Some(progress))
            .then_some(progress)
    }
}
