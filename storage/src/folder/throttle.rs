//! Keeps cleaning and key indexing out of the way of producers and readers.
//!
//! Both pause after each short spell of work, so that whoever needs their core does not wait long. The
//! cleaner's pause is as long as `compaction.rate` requires. It takes no pauses while the disk is full, or
//! while expired or trimmed bytes wait to be erased.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Replica, Storage};

const MAX_WORK: Duration = Duration::from_micros(200);
const MIN_PAUSE: Duration = Duration::from_micros(20);
/// A longer pause is taken in parts, in case it has to end early.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// How much unused time the cleaner may save up, so that its work on one batch counts towards the next.
const MAX_CREDIT: Duration = Duration::from_millis(50);
/// Key indexing reads the clock once for this many keys.
const KEYS_PER_LOOK: u32 = 512;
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
        let (mut since, mut paid_until) = (clock.elapsed(), clock.elapsed());
        move |bytes| {
            // The cleanings that are running share the rate.
            let (rate, now) =
                (cleaner.bytes_per_second / cleaner.slots.running() as f64, clock.elapsed());
            paid_until = paid_until.max(now.saturating_sub(MAX_CREDIT))
                + Duration::from_secs_f64(bytes as f64 / rate);
            let owed = paid_until.saturating_sub(now);
            if (now - since).max(owed) >= MAX_WORK {
                let mut left = owed.max(MIN_PAUSE);
                while !left.is_zero() && is_wanted() && !is_urgent() {
                    clock.pause(left.min(MAX_PAUSE));
                    left = left.saturating_sub(MAX_PAUSE);
                }
                since = clock.elapsed();
                // What an urgent cleaning has not waited for is forgiven.
                paid_until = paid_until.min(since);
            }
            is_wanted()
        }
    }

    /// The function that key indexing calls for each key that it handles.
    pub(super) fn pace_indexing(&self) -> impl FnMut() {
        let clock = &self.store.env.clock;
        let (mut since, mut keys) = (clock.elapsed(), 0_u32);
        move || {
            keys = keys.wrapping_add(1);
            if keys.is_multiple_of(KEYS_PER_LOOK) && clock.elapsed() - since >= MAX_WORK {
                clock.pause(MIN_PAUSE);
                since = clock.elapsed();
            }
        }
    }
}
