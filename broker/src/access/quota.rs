//! Quotas: the bytes a second that a user may produce and fetch, over all of the user's
//! connections.
//!
//! Bytes are counted after they have been transferred, and drain from the count at the quota's
//! rate. While the count is more than one second's worth, the user's next request waits. As in
//! Kafka, nothing is refused, so a batch of any size gets through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Access;

#[derive(Clone, Copy)]
pub enum Direction {
    Produce,
    Fetch,
}

/// The buckets of each user, by name.
#[derive(Default)]
pub struct Quotas(Mutex<BTreeMap<String, Arc<Buckets>>>);

/// One user's bucket for each [`Direction`].
#[derive(Default)]
pub struct Buckets([Mutex<Bucket>; 2]);

#[derive(Default)]
struct Bucket {
    /// The bytes that have not drained yet.
    owed: f64,
    /// When `owed` was last brought up to date.
    as_of: Option<Instant>,
    /// The quota at that time, in bytes a second.
    rate: f64,
}

impl Quotas {
    pub fn of(&self, user: &str) -> Arc<Buckets> {
        self.0.lock().entry(user.to_owned()).or_default().clone()
    }

    pub fn forget(&self, user: &str) {
        self.0.lock().remove(user);
    }
}

impl Bucket {
    /// Counts `bytes` under a quota of `rate` bytes a second, and returns how long the user must
    /// wait.
    fn spend(&mut self, bytes: u64, rate: u64, now: Instant) -> Duration {
        assert!(rate > 0, "a user without a quota is not counted");
        let (rate, passed) = (rate as f64, now - self.as_of.replace(now).unwrap_or(now));
        self.owed = (self.owed - passed.as_secs_f64() * self.rate).max(0.0);
        // When the quota is lowered, the bytes that are already counted are scaled down with it, so
        // that they take no longer to drain than they would have.
        self.owed = self.owed * (rate / self.rate).min(1.0) + bytes as f64;
        self.rate = rate;
        Duration::from_secs_f64((self.owed / rate - 1.0).max(0.0))
    }
}

impl Access {
    /// The caller's quota in bytes a second, if there is one.
    pub(super) fn quota(&self, direction: Direction) -> Option<u64> {
        self.0.login.as_ref()?;
        let rates = self.with_user(|_, user| user.map(|it| [it.produce_rate, it.fetch_rate]));
        Some(rates.ok()??[direction as usize]).filter(|rate| *rate > 0)
    }

    /// Counts `bytes` against the caller's quota, and returns how long the caller must wait.
    pub(super) fn spend(&self, direction: Direction, bytes: u64) -> Duration {
        let (Some(rate), Some(login)) = (self.quota(direction), &self.0.login) else {
            return Duration::ZERO;
        };
        login.buckets.0[direction as usize].lock().spend(bytes, rate, Instant::now())
    }

    /// How long the caller must wait to be within the quota again.
    pub fn debt(&self, direction: Direction) -> Duration {
        self.spend(direction, 0)
    }

    /// Waits until the caller is within the quota. A change of the quota takes effect during the
    /// wait.
    pub async fn pace(&self, direction: Direction) {
        while !self.debt(direction).is_zero() {
            let (changed, began) = (self.rights_changed(), Instant::now());
            let _ = timeout(self.debt(direction), changed).await;
            self.control().meters().quota_waits.add(began.elapsed());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_of_bytes_is_free_and_idle_time_saves_up_no_more() {
        let (mut bucket, start) = (Bucket::default(), Instant::now());
        let mut spend =
            |bytes, at| bucket.spend(bytes, 1000, start + Duration::from_secs(at)).as_millis();
        assert_eq!(
            [spend(1000, 0), spend(2500, 0), spend(0, 2), spend(3000, 60)],
            [0, 2500, 500, 2000]
        );
    }

    #[test]
    fn a_new_quota_never_makes_an_old_debt_longer() {
        let (mut bucket, now) = (Bucket::default(), Instant::now());
        let mut spend = |bytes, rate| bucket.spend(bytes, rate, now).as_millis();
        assert_eq!([spend(4096, 1024), spend(0, 1), spend(0, 2)], [3000, 3000, 1000]);
    }
}
