//! Slows down password guessing.
//!
//! Failed logins are counted in two ways. The count for a user from one address makes that user
//! wait longer after each failure, but only from that address, so nobody can lock a user out from
//! elsewhere. The count for the address alone slows down, more mildly, a guesser who tries many
//! users.
//!
//! An attempt waits before its password is checked, and only a few checks run at once. A guesser
//! therefore gains nothing by hanging up early or by opening many connections.
//!
//! A client that keeps failing must not lock out another client at the same address that has the
//! right password. Three things prevent that: a user's delay is fixed when the attempt arrives, the
//! attempts of an address are served in order, and a recently replaced password is not counted as a
//! failure.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tidelog_coordinator::accounts::Mismatch;
use tidelog_protocol::{ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

/// The most failure counts, and the most queues, that are kept. The least recently used are dropped.
const MAX_TRACKED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// A count starts again from zero after this long without a failure.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const USER_BACKOFF: Backoff = Backoff { free_failures: 3, max_delay: Duration::from_secs(4) };
const ADDRESS_BACKOFF: Backoff =
    Backoff { free_failures: 20, max_delay: Duration::from_millis(500) };
/// An attempt is refused if the failures of its address would make it wait longer than this.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// After `free_failures`, the next attempt waits for [`FIRST_DELAY`]. Each further failure doubles
/// the delay, up to `max_delay`.
struct Backoff {
    free_failures: u32,
    max_delay: Duration,
}

/// What failures are counted against: one user from an address, or the address alone.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    address: IpAddr,
    user: Option<String>,
}

#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    last: Instant,
}

pub struct Attempts {
    failures: Mutex<LruCache<Key, Failures>>,
    /// The attempts of an address queue for its lock, which serves them in order.
    queues: Mutex<LruCache<IpAddr, Arc<tokio::sync::Mutex<()>>>>,
    /// Limits the checks that run at once, so that hashing takes at most half of the cores.
    checks: Arc<Semaphore>,
}

/// Permission to check one secret. Pass it to [`Attempts::record`] with the outcome.
pub struct CheckPermit {
    user_key: Key,
    address_key: Key,
    _permit: OwnedSemaphorePermit,
}

impl Attempts {
    pub fn new() -> Attempts {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let failures = Mutex::new(LruCache::sparse(MAX_TRACKED));
        let queues = Mutex::new(LruCache::sparse(MAX_TRACKED));
        Attempts { failures, queues, checks: Arc::new(Semaphore::new(cores.div_ceil(2))) }
    }

    /// Waits until a secret of `user` from `address` may be checked.
    pub async fn wait_for_permit(&self, address: IpAddr, user: &str) -> Result<CheckPermit> {
        let address = match address.to_canonical() {
            // One host usually has a whole /64 of IPv6 addresses, so those count as one address.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        };
        let user_key = Key { address, user: Some(user.to_owned()) };
        let address_key = Key { address, user: None };
        if let Some(ready_at) = self.ready_at(&user_key) {
            sleep_until(ready_at).await;
        }
        let deadline = Instant::now() + MAX_WAIT;
        let queue = self.queues.lock().get_or_insert(address, Arc::default).clone();
        let _first_in_queue = queue.lock().await;
        loop {
            let _permit = self.checks.clone().acquire_owned().await.expect("it is never closed");
            let Some(ready_at) = self.ready_at(&address_key).filter(|at| *at > Instant::now())
            else {
                return Ok(CheckPermit { user_key, address_key, _permit });
            };
            drop(_permit);
            if ready_at > deadline {
                return Err(ErrorKind::Unavailable.because(
                    "too many logins from this address have failed; try again in a few seconds",
                ));
            }
            sleep_until(ready_at).await;
        }
    }

    /// When the delay that the failures of `key` have earned ends, if they have earned one.
    fn ready_at(&self, key: &Key) -> Option<Instant> {
        let backoff = if key.user.is_some() { USER_BACKOFF } else { ADDRESS_BACKOFF };
        let Failures { count, last } = *self.failures.lock().get(key)?;
        let doublings = count.checked_sub(backoff.free_failures)?;
        let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(doublings));
        Some(last + delay.min(backoff.max_delay))
    }

    /// Records the outcome of a check. `mismatch` is `None` if the secret was right.
    pub fn record(&self, permit: CheckPermit, mismatch: Option<Mismatch>) {
        let (mut failures, now) = (self.failures.lock(), Instant::now());
        match mismatch {
            None => {
                failures.pop(&permit.user_key);
                return;
            }
            Some(Mismatch::Outdated) => return,
            Some(Mismatch::Wrong) => {}
        }
        for key in [permit.user_key, permit.address_key] {
            let earlier = failures.get(&key).filter(|it| now - it.last < FORGOTTEN_AFTER);
            let count = earlier.map_or(0, |it| it.count).saturating_add(1);
            failures.put(key, Failures { count, last: now });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes one attempt, and returns how many milliseconds it had to wait.
    async fn attempt(attempts: &Attempts, host: u8, user: &str, succeeds: bool) -> u128 {
        let began = Instant::now();
        attempts.record(
            attempts.wait_for_permit([127, 0, 0, host].into(), user).await.unwrap(),
            (!succeeds).then_some(Mismatch::Wrong),
        );
        began.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_slow_down_only_their_own_address_and_user() {
        let (attempts, mut waits) = (Attempts::new(), Vec::new());
        for _ in 0..9 {
            waits.push(attempt(&attempts, 1, "ann", false).await);
        }
        assert_eq!(waits, [0, 0, 0, 250, 500, 1000, 2000, 4000, 4000]);
        assert_eq!(attempt(&attempts, 2, "ann", true).await, 0);
        assert_eq!(attempt(&attempts, 1, "bob", true).await, 0);
        assert_eq!(attempt(&attempts, 1, "ann", true).await, 4000);
        assert_eq!(attempt(&attempts, 1, "ann", true).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outdated_password_slows_nobody_down() {
        let attempts = Attempts::new();
        for _ in 0..100 {
            let permit = attempts.wait_for_permit([127, 0, 0, 1].into(), "ann").await.unwrap();
            attempts.record(permit, Some(Mismatch::Outdated));
        }
        assert_eq!(attempt(&attempts, 1, "ann", true).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn neighbours_that_keep_failing_are_slowed_down_and_shut_nobody_out() {
        let (attempts, guesses) = (Attempts::new(), std::cell::Cell::new(0));
        let keep_failing = async |_: u32| loop {
            attempt(&attempts, 1, "ann", false).await;
            guesses.set(guesses.get() + 1);
        };
        let log_in = async {
            for _ in 0..10 {
                tokio::time::sleep(Duration::from_secs(60)).await;
                assert!(attempt(&attempts, 1, "ann", true).await <= 8000);
            }
        };
        let began = Instant::now();
        tokio::select! {
            _ = futures_util::future::join_all((0..8).map(keep_failing)) => unreachable!(),
            () = log_in => assert!(guesses.get() <= 22 + 2 * began.elapsed().as_secs()),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn many_users_and_many_attempts_at_once_are_slowed_down_too() {
        let attempts = Attempts::new();
        let guess = async |user: u32| {
            let permit = attempts.wait_for_permit([127, 0, 0, 1].into(), &user.to_string()).await;
            permit.map(|permit| attempts.record(permit, Some(Mismatch::Wrong))).is_ok()
        };
        let checked = futures_util::future::join_all((0..500).map(guess)).await;
        assert_eq!(checked.into_iter().filter(|it| *it).count(), 30);
    }
}
