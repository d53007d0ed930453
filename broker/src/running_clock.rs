//! The clock that members' sessions and transactions time out by.
//!
//! A client cannot be heard while the broker is frozen, swapped out or stuck on its disk, so that
//! time must not count against it. Each coordinator reads its own clock four times a second, which
//! makes a much longer gap between two readings a pause of the broker's. Leaving a pause out can
//! only make a timeout later, so no partition is ever given away early.

use std::time::Duration;

/// Counts the time in which a coordinator has been running.
#[derive(Default)]
pub struct RunningClock {
    last_elapsed: Duration,
    running: Duration,
}

impl RunningClock {
    /// The most that the time between two readings counts for.
    pub const MAX_STEP: Duration = Duration::from_millis(500);

    /// `elapsed` is the time on the machine's monotonic clock.
    pub fn read(&mut self, elapsed: Duration) -> Duration {
        self.running += elapsed.saturating_sub(self.last_elapsed).min(RunningClock::MAX_STEP);
        self.last_elapsed = elapsed;
        self.running
    }
}
