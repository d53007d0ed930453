//! The watermark of one partition of an input.

use serde::{Deserialize, Serialize};

use super::pace::Trail;
use super::{Outbox, Progress};
use crate::Record;
use crate::stream::Time;
use crate::stream::time::{DAWN, END, millis};

/// An event time that is further than this past its append time is taken for a wrong clock.
const MAX_AHEAD: i64 = 3_600_000;
/// How far append time is kept behind the broker's clock, which an append reads before it takes its place.
const DRIFT: i64 = 1000;

/// What a lane leaves in its bookmark's metadata, as JSON, for whoever reads the partition next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Note {
    /// The largest time of any record.
    latest: Option<i64>,
    /// When the job last read a record here, or began to listen.
    heard_at: i64,
}

#[derive(Debug)]
pub struct Lane {
    time: Option<Time>,
    lateness: i64,
    note: Note,
    watermark: i64,
    is_idle: bool,
    /// The job's clock, as of the record in hand.
    pub now: i64,
    /// Whether it is known where it reads. Until then it has no bookmark to commit anything under.
    pub is_placed: bool,
    /// The next offset to read, as of the last commit or so.
    position: u64,
    is_behind: bool,
    pub trail: Trail,
    announced: Option<Progress>,
}

impl Lane {
    /// Takes up the `note` of an earlier lane. Anything else starts afresh.
    pub fn new(time: Option<Time>, note: &str, now: i64) -> Lane {
        let note = serde_json::from_str(note).unwrap_or(Note { latest: None, heard_at: now });
        let lateness = if let Some(Time::Event { lateness }) = time { millis(lateness) } else { 0 };
        let watermark = time.and(note.latest).map_or(DAWN, |it| it.saturating_sub(lateness));
        Lane {
            time,
            lateness,
            note,
            watermark,
            is_idle: false,
            now,
            is_placed: false,
            position: 0,
            is_behind: false,
            trail: Trail::NONE,
            announced: None,
        }
    }

    pub fn note(&self) -> String {
        serde_json::to_string(&self.note).expect("numbers are JSON")
    }

    /// Stamps a record with its time and the watermark so far, and then moves the watermark.
    ///
    /// Without an `event_time` the record's own is used. That may be of another clock than the times
    /// in the other records' values, so it must not make those late, and moves no watermark.
    #[inline]
    pub fn admit(&mut self, record: &Record, event_time: Option<i64>, outbox: &mut Outbox) {
        let time = match self.time {
            None | Some(Time::Event { .. }) => event_time.unwrap_or(record.event_time().0),
            Some(Time::Append) => record.append_time().0,
            Some(Time::Processing) => self.now.max(self.watermark),
        };
        // The other clocks never go back, so a record is its own mark, whenever the watermark last moved.
        let is_clock = matches!(self.time, Some(Time::Append | Time::Processing));
        let mark = if is_clock { self.watermark.max(time) } else { self.watermark };
        (outbox.stamp.time, outbox.stamp.mark) = (time, mark);
        (self.note.heard_at, self.is_idle) = (self.now, false);
        let is_ahead = time > record.append_time().0.saturating_add(MAX_AHEAD);
        match self.time {
            None => {}
            Some(Time::Event { .. }) if event_time.is_none() => {}
            Some(Time::Event { .. }) if is_ahead => outbox.delivery.counts.ahead += 1,
            Some(_) => {
                self.note.latest = self.note.latest.max(Some(time));
                self.watermark = self.watermark.max(time.saturating_sub(self.lateness));
            }
        }
    }

    /// Takes note of the next offset to read, and of how many are waiting if that is known. They are a
    /// backlog if they are more than it has read since the last time.
    pub fn stand_at(&mut self, position: u64, unread: Option<u64>) {
        let before = std::mem::replace(&mut self.position, position);
        if before != position {
            self.trail.push(self.watermark);
        }
        let read = self.announced.map_or(0, |_| position.saturating_sub(before));
        self.is_behind = unread.is_none_or(|unread| unread > read)
            && matches!(self.time, Some(Time::Event { .. } | Time::Append));
    }

    /// Its watermark, if it has a backlog.
    pub fn behind(&self) -> Option<i64> {
        self.is_behind.then_some(self.watermark)
    }

    /// Moves processing time, which passes without records.
    pub fn tick(&mut self, now: i64) {
        if self.time == Some(Time::Processing) {
            self.watermark = self.watermark.max(now);
        }
    }

    /// Whether it would change anything to know that nothing is left to read.
    pub fn is_quiet(&self, now: i64, idle_after: i64) -> bool {
        let silence = now.saturating_sub(self.note.heard_at);
        match self.time {
            _ if self.watermark == END => false,
            None | Some(Time::Processing) => false,
            Some(Time::Append) => true,
            Some(_) => silence >= idle_after && !self.is_idle,
        }
    }

    /// Takes note that it has read all that the partition held `then`, when the broker's clock said `complete_at`.
    pub fn caught_up(&mut self, then: i64, complete_at: Option<i64>, idle_after: i64) {
        self.is_idle |= then.saturating_sub(self.note.heard_at) >= idle_after;
        if let (Some(Time::Append), Some(time)) = (self.time, complete_at) {
            self.watermark = self.watermark.max(time.saturating_sub(DRIFT));
        }
    }

    /// Stops holding the others back, whatever the partition gets from now on.
    pub fn retire(&mut self) {
        (self.is_idle, self.position) = (true, u64::MAX);
    }

    /// Counts silence from now, since the job could not have heard anything until now.
    pub fn listen_afresh(&mut self, now: i64) {
        self.note.heard_at = now;
    }

    pub fn finish(&mut self) {
        (self.watermark, self.is_idle) = (END, false);
    }

    /// Its progress, if that is new.
    pub fn news(&mut self) -> Option<Progress> {
        let news = Progress {
            watermark: self.watermark,
            idle_at: self.is_idle.then_some(self.position),
            is_behind: self.is_behind,
        };
        (self.is_placed && self.announced.replace(news) != Some(news)).then_some(news)
    }
}
