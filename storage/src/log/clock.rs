//! The time of day, guarded against jumps of the system clock.
//!
//! Records are deleted by their age, so a clock that is wrong for a minute could delete all of them.
//! This clock therefore carries the last time that it trusted forward on the monotonic clock, and
//! the checkpoint carries it across a restart. While the system clock disagrees with that trusted
//! time, new records are stamped with the later of the two and expiry goes by the earlier. Whichever
//! turns out to be right, no record expires early. A disagreement that lasts for [`PROBATION`] is
//! settled in favour of the system clock.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::Timestamp;

use crate::disk::Clock;

/// A step of the system clock up to this size is believed at once.
const MAX_STEP: Duration = Duration::from_secs(30);
/// No monotonic clock runs across a restart, so a gap up to this size is taken for downtime.
const MAX_DOWNTIME: Duration = Duration::from_secs(600);
/// How long the system clock has to keep to its new time before it is believed.
const PROBATION: Duration = Duration::from_secs(600);

pub struct GuardedClock {
    system: Arc<dyn Clock>,
    /// The trusted time minus the monotonic time, in milliseconds.
    trusted_offset: AtomicI64,
    /// The latest time that was ever trusted, in milliseconds since 1970.
    latest_trusted: AtomicI64,
    jump: Mutex<Option<Jump>>,
}

/// What the checkpoint stores of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedClock {
    pub trusted: Timestamp,
    /// This is later than `trusted` only if a jump backwards was believed.
    pub latest_trusted: Timestamp,
}

/// A jump that has not been believed yet.
struct Jump {
    /// How far the system clock is ahead of the trusted time. It is negative if it is behind.
    lead_ms: i64,
    /// The monotonic time at which it was noticed.
    noticed_at: Duration,
}

/// Both times at one moment.
#[derive(Clone, Copy)]
struct Reading {
    system: Timestamp,
    trusted: Timestamp,
    elapsed: Duration,
}

impl Reading {
    fn is_ahead(self) -> bool {
        self.system.since(self.trusted) > MAX_STEP
    }

    fn is_behind(self) -> bool {
        self.trusted.since(self.system) > MAX_STEP
    }

    fn is_in_doubt(self) -> bool {
        self.is_ahead() || self.is_behind()
    }
}

impl GuardedClock {
    /// A clock that starts out trusting the system's.
    pub fn new(system: Arc<dyn Clock>) -> GuardedClock {
        let (trusted_offset, latest_trusted, jump) = Default::default();
        let clock = GuardedClock { system, trusted_offset, latest_trusted, jump };
        let reading = clock.read();
        clock.trust(reading.system, reading.elapsed);
        clock
    }

    /// The time with which to stamp something new.
    pub fn now(&self) -> Timestamp {
        let reading = self.read();
        if reading.is_behind() { reading.trusted } else { reading.system }
    }

    /// The time by which to decide that something is old enough to delete.
    pub fn expiry_time(&self) -> Timestamp {
        let reading = self.read();
        if reading.is_ahead() { reading.trusted } else { reading.system }
    }

    /// If `stamp` was taken during a jump ahead that has since been undone, returns the time that it
    /// should count as. A time that was once trusted is never corrected, since the system clock may
    /// just as well be wrong now.
    pub fn correction_for(&self, stamp: Timestamp) -> Option<Timestamp> {
        let reading = self.read();
        let limit = reading.system.max(Timestamp(self.latest_trusted.load(Relaxed)));
        (!reading.is_behind() && stamp.since(limit) > MAX_STEP).then_some(limit)
    }

    /// Follows the system clock's drift, logs its jumps, and accepts a jump that has lasted. This
    /// has to be called regularly.
    pub fn check(&self) {
        let mut jump = self.jump.lock();
        let reading @ Reading { system, trusted, elapsed } = self.read();
        if !reading.is_in_doubt() {
            if jump.take().is_some() {
                tracing::info!("the system clock is back at the expected time");
            }
            return self.trust(system, elapsed);
        }
        self.latest_trusted.fetch_max(trusted.0, Relaxed);
        let lead_ms = system.0 - trusted.0;
        let is_same = |it: &&Jump| Duration::from_millis(it.lead_ms.abs_diff(lead_ms)) <= MAX_STEP;
        match jump.as_ref().filter(is_same) {
            Some(Jump { noticed_at, .. }) if elapsed < *noticed_at + PROBATION => {}
            Some(_) => {
                tracing::info!(
                    "the system clock has kept to its new time, so expiry now goes by it"
                );
                self.trust(system, elapsed);
                *jump = None;
            }
            None => {
                warn_of_jump(lead_ms);
                *jump = Some(Jump { lead_ms, noticed_at: elapsed });
            }
        }
    }

    pub fn save(&self) -> SavedClock {
        let reading = self.read();
        let trusted = if reading.is_in_doubt() { reading.trusted } else { reading.system };
        let latest_trusted = trusted.max(Timestamp(self.latest_trusted.load(Relaxed)));
        SavedClock { trusted, latest_trusted }
    }

    /// Goes on from where the last run left the clock.
    pub fn resume(&self, saved: SavedClock) {
        let Reading { system, elapsed, .. } = self.read();
        let is_plausible =
            system.since(saved.trusted) <= MAX_DOWNTIME && saved.trusted.since(system) <= MAX_STEP;
        self.latest_trusted.store(saved.latest_trusted.0, Relaxed);
        self.trust(if is_plausible { system } else { saved.trusted }, elapsed);
    }

    fn read(&self) -> Reading {
        let (system, elapsed) = (self.system.now(), self.system.elapsed());
        let trusted = Timestamp(self.trusted_offset.load(Relaxed) + elapsed.as_millis() as i64);
        Reading { system, trusted, elapsed }
    }

    fn trust(&self, time: Timestamp, elapsed: Duration) {
        self.trusted_offset.store(time.0 - elapsed.as_millis() as i64, Relaxed);
        self.latest_trusted.fetch_max(time.0, Relaxed);
    }
}

fn warn_of_jump(lead_ms: i64) {
    let (gap_seconds, minutes) = (lead_ms.unsigned_abs() / 1000, PROBATION.as_secs() / 60);
    if lead_ms > 0 {
        tracing::warn!(
            gap_seconds,
            "the system clock is far ahead of the last time that the broker knew, after downtime or \
             a jump; in case it is wrong, deletion by age waits {minutes} minutes before it counts \
             that gap"
        );
    } else {
        tracing::warn!(
            gap_seconds,
            "the system clock has jumped back; in case it is wrong, append times follow the \
             earlier clock for {minutes} minutes"
        );
    }
}
