//! Limits how fast this node sends records to the followers that are not in sync.
//!
//! A fixed limit could be below the rate at which clients write, and a follower would then never catch up.
//! So each time that a follower reaches what was the end of the log, and finds more, its bytes count half.

use std::time::Duration;

use parking_lot::Mutex;

/// How much unused time may be saved up. It has to cover the pause between two reviews.
const BURST: Duration = Duration::from_millis(100);
/// The most that one message holds for such followers, so that little is in the way of the others' entries.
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

    /// How many bytes may be sent now, besides the last batch.
    pub fn allowance(&self, now: Duration) -> u64 {
        let saved = now.saturating_sub(*self.paid_until.lock()).min(BURST);
        ((saved.as_secs_f64() * self.bytes_per_second as f64) as u64).min(MAX_BYTES)
    }

    /// Pays for `bytes` that a follower is sent in the round after its first `rounds`.
    pub fn charge(&self, bytes: u64, rounds: u32, now: Duration) {
        let counted = bytes.checked_shr(rounds).unwrap_or(0);
        let mut paid_until = self.paid_until.lock();
        *paid_until = now.saturating_sub(BURST).max(*paid_until)
            + Duration::from_secs_f64(counted as f64 / self.bytes_per_second as f64);
    }
}
