//! Limits how fast the followers that are not in sync gain on this node.
//!
//! A limit on all that they are sent could be below the rate at which clients write, and a follower would
//! then never catch up. So keeping pace with the clients is free, as it is for a follower that is in sync.

use std::time::Duration;

use parking_lot::Mutex;

/// How much unused time may be saved up. A longer burst would crowd out the clients' writes.
const MIN_BURST: Duration = Duration::from_millis(5);
/// Nothing more is sent while a message is on its way, so a slow link needs bursts as long as its round trip.
const MAX_BURST: Duration = Duration::from_millis(100);
/// One piece is at most what the rate allows in this time.
const CHUNK_TIME: Duration = Duration::from_millis(100);
/// Larger pieces would hold up the entries of the followers that are in sync, which share the connection.
const MAX_BYTES: u64 = 1 << 20;

pub struct Throttle {
    bytes_per_second: u64,
    /// When all that has been sent is paid for.
    paid_until: Mutex<Duration>,
    burst: Mutex<Duration>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Throttle {
        Throttle { bytes_per_second, paid_until: Mutex::default(), burst: Mutex::new(MIN_BURST) }
    }

    /// The most to send to one follower of one log at a time, besides the last batch.
    pub fn chunk_bytes(&self) -> u64 {
        ((CHUNK_TIME.as_secs_f64() * self.bytes_per_second as f64) as u64).clamp(1, MAX_BYTES)
    }

    pub fn has_room(&self, now: Duration) -> bool {
        self.delay(now).is_zero()
    }

    /// How long it is until there is room.
    pub fn delay(&self, now: Duration) -> Duration {
        self.paid_until.lock().saturating_sub(now)
    }

    pub fn note_round_trip(&self, time: Duration) {
        *self.burst.lock() = time.clamp(MIN_BURST, MAX_BURST);
    }

    pub fn charge(&self, bytes: u64, now: Duration) {
        let (burst, mut paid_until) = (*self.burst.lock(), self.paid_until.lock());
        *paid_until = now.saturating_sub(burst).max(*paid_until)
            + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_is_reached_and_kept_to_whatever_the_round_trip() {
        const RATE: u64 = 100 << 20;
        for round_trip in [1, 30, 80].map(Duration::from_millis) {
            let (throttle, mut now, mut sent) = (Throttle::new(RATE), Duration::ZERO, 0);
            while now < Duration::from_secs(10) {
                while throttle.has_room(now) {
                    throttle.charge(throttle.chunk_bytes(), now);
                    sent += throttle.chunk_bytes();
                }
                throttle.note_round_trip(round_trip);
                now += round_trip.max(throttle.delay(now));
            }
            let share = sent as f64 / RATE as f64 / now.as_secs_f64();
            assert!((0.85..=1.01).contains(&share), "{share} of the rate, with {round_trip:?}");
        }
    }
}
