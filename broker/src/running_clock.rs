//! The clock by which group members' sessions and transactions time out. It stands still while the
//! broker is not running.
//!
//! A client cannot reach a broker that is frozen, swapped out or stuck on its disk, so that time
//! must not count against the client. Each coordinator reads its own clock four times a second, so
//! a much longer gap between two readings means that the broker was paused. Leaving the pause out
//! can only make a timeout later, so a partition is never taken from a member too early.

use std::time::Duration;

/// Counts the time in which a coordinator has been running.
#[derive(Default)]
pub struct RunningClock {
    last_elapsed: Duration,
    running: Duration,
}

impl RunningClock {
    /// The most that the clock advances between two readings.
    pub const MAX_STEP: Duration = Duration::from_millis(500);

    /// Returns the running time, given the `elapsed` time on the machine's monotonic clock.
    pub fn read(&mut self, elapsed: Duration) -> Duration {
        self.running += elapsed.saturating_sub(self.last_elapsed).min(RunningClock::MAX_STEP);
        self.last_elapsed = elapsed;
        self.running
    }
}
