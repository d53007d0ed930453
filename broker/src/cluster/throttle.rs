//! Limits how fast the followers that are not in sync gain on this node.
//!
//! A limit on all that they are sent could be below the rate at which clients write, and a follower would
//! then never catch up. So keeping pace with the clients is free, as it is for a follower that is in sync.

use std::time::Duration;

use parking_lot::Mutex;

/// How much unused time may be saved up. A longer burst would crowd out the clients' writes.
const BURST: Duration = Duration::from_millis(5);
/// One piece is at most what the rate allows in this time.
const CHUNK_TIME: Duration = Duration::from_millis(100);
/// Larger pieces would hold up the entries of the followers that are in sync, which share the connection.
const MAX_BYTES: u64 = 1 << 20;

pub struct Throttle {
    bytes_per_second: u64,
    /// When all that has been sent is paid for.
    paid_until: Mutex<Duration>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Throttle {
        Throttle { bytes_per_second, paid_until: Mutex::default() }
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

    pub fn charge(&self, bytes: u64, now: Duration) {
        let mut paid_until = self.paid_until.lock();
        *paid_until = now.saturating_sub(BURST).max(*paid_until)
            + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
    }
}
