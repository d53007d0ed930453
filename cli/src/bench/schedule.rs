//! A fixed schedule for sending records. A record that is late does not make the next one due
//! later, so a stall counts against every record that it holds up.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

/// About how much longer than asked a thread sleeps.
const OVERSLEEP: Duration = Duration::from_micros(100);
const NANOS_PER_SECOND: u128 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Schedule {
    start: Instant,
    rate: NonZeroU64,
    /// Records before this one are known to be due, and need no look at the clock.
    due_before: u64,
}

impl Schedule {
    pub fn new(start: Instant, rate: NonZeroU64) -> Schedule {
        Schedule { start, rate, due_before: 0 }
    }

    /// When record number `index` is due.
    pub fn due(&self, index: u64) -> Instant {
        let nanos = u128::from(index) * NANOS_PER_SECOND / u128::from(self.rate.get());
        self.start + Duration::from_nanos_u128(nanos)
    }

    /// Blocks the thread until record number `index` is due. The runtime's timers would not do,
    /// because they count in milliseconds, which is more than the latency being measured.
    #[inline]
    pub fn wait(&mut self, index: u64) {
        if index >= self.due_before {
            sleep_until(self.due(index));
            let due = self.start.elapsed().as_nanos() * u128::from(self.rate.get());
            self.due_before = (due / NANOS_PER_SECOND).try_into().unwrap_or(u64::MAX);
        }
    }
}

fn sleep_until(due: Instant) {
    let gap = due.saturating_duration_since(Instant::now());
    // Spinning through every short gap would take a core from the broker.
    std::thread::sleep(if gap > 4 * OVERSLEEP { gap - OVERSLEEP } else { gap });
    while Instant::now() < due {
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_does_not_add_up_over_a_long_run() {
        let start = Instant::now();
        let schedule = Schedule::new(start, NonZeroU64::new(3_000_000).unwrap());
        assert_eq!(schedule.due(300_000_000_000) - start, Duration::from_secs(100_000));
    }

    #[test]
    fn no_record_is_let_go_early() {
        let mut schedule = Schedule::new(Instant::now(), NonZeroU64::new(20_000).unwrap());
        for index in 0..200 {
            schedule.wait(index);
            assert!(Instant::now() >= schedule.due(index));
        }
    }
}
