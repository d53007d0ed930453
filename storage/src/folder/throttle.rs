//! Keeps a cleaning out of the way of producers and readers.
//!
//! The cleaner pauses after each short spell of work, so that whoever needs its core does not wait
//! long. The pause is as long as `compaction.rate` requires. There are no pauses while the disk is
//! full, or while expired or trimmed bytes wait to be erased.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Replica, Storage};

const MAX_WORK: Duration = Duration::from_micros(200);
const MIN_PAUSE: Duration = Duration::from_micros(20);
/// A longer pause is taken in parts, in case it has to end early.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// How long the rate stays lifted. Retention runs again within this time, and can lift it again.
const LIFTED_FOR: Duration = Duration::from_secs(3);

impl Storage {
    /// Lifts the rate for a while, because expired or trimmed bytes are waiting for the cleaner.
    pub(super) fn lift_throttle(&self) {
        *self.cleaner.rate_lifted_until.lock() = self.store.env.clock.elapsed() + LIFTED_FOR;
    }

    /// The function that a cleaning calls between its steps, with the bytes of each. It pauses as
    /// needed, and returns false if the cleaning should stop.
    pub(super) fn pace_for(&self, replica: &Replica, generation: u64) -> impl FnMut(u64) -> bool {
        let (clock, cleaner) = (&self.store.env.clock, &self.cleaner);
        let is_wanted = move || {
            let marks = replica.watermarks();
            marks.serving && marks.generation == generation && !self.stopping.load(Relaxed)
        };
        // A cleaning keeps its segments on the disk even if they expire meanwhile, so it hurries
        // once the start has moved.
        let start = replica.watermarks().start;
        let is_urgent = move || {
            self.store.is_full()
                || replica.watermarks().start > start
                || clock.elapsed() < *cleaner.rate_lifted_until.lock()
        };
        let (mut since, mut owed) = (clock.elapsed(), Duration::ZERO);
        move |bytes| {
            // The cleanings that are running share the rate.
            let rate = cleaner.bytes_per_second / cleaner.slots.running() as f64;
            owed += Duration::from_secs_f64(bytes as f64 / rate);
            let worked = clock.elapsed() - since;
            if worked.max(owed) >= MAX_WORK {
                let mut left = std::mem::take(&mut owed).saturating_sub(worked).max(MIN_PAUSE);
                while !left.is_zero() && is_wanted() && !is_urgent() {
                    clock.pause(left.min(MAX_PAUSE));
                    left = left.saturating_sub(MAX_PAUSE);
                }
                since = clock.elapsed();
            }
            is_wanted()
        }
    }
}
