//! Byte rates for each user, over all of its connections.
//!
//! Bytes are paid for after they have moved, and a user who is in debt waits before its next request
//! is served. So nothing is refused, and a batch of any size gets through.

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

/// By user.
#[derive(Default)]
pub struct Quotas(Mutex<BTreeMap<String, Arc<Buckets>>>);

/// By direction.
#[derive(Default)]
pub struct Buckets([Mutex<Bucket>; 2]);

#[derive(Default)]
struct Bucket {
    /// Bytes that time has not paid for yet. A second's worth is allowed.
    owed: f64,
    as_of: Option<Instant>,
    /// What it was owed at.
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
    /// Tells how long the user then has to wait.
    fn spend(&mut self, bytes: u64, rate: u64, now: Instant) -> Duration {
        let (rate, passed) = (rate as f64, now - self.as_of.replace(now).unwrap_or(now));
        self.owed = (self.owed - passed.as_secs_f64() * self.rate).max(0.0);
        // Bytes that moved under a higher quota take no longer to pay for under a lower one.
        self.owed = self.owed * (rate / self.rate).min(1.0) + bytes as f64;
        self.rate = rate;
        Duration::from_secs_f64((self.owed / rate - 1.0).max(0.0))
    }
}

impl Access {
    /// In bytes a second.
    pub(super) fn quota(&self, direction: Direction) -> Option<u64> {
        self.0.login.as_ref()?;
        let rates = self.with_user(|_, user| user.map(|it| [it.produce_rate, it.fetch_rate]));
        Some(rates.ok()??[direction as usize]).filter(|rate| *rate > 0)
    }

    pub(super) fn spend(&self, direction: Direction, bytes: u64) -> Duration {
        let (Some(rate), Some(login)) = (self.quota(direction), &self.0.login) else {
            return Duration::ZERO;
        };
        login.buckets.0[direction as usize].lock().spend(bytes, rate, Instant::now())
    }

    /// How long the caller is over its quota for.
    pub fn debt(&self, direction: Direction) -> Duration {
        self.spend(direction, 0)
    }

    /// Waits until the caller is within its quota.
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
