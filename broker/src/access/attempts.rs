//! Slows down those who guess passwords.
//!
//! Failures count against an address and a user together, so that nobody can lock a user out from
//! elsewhere, and more mildly against the address alone. The wait comes before the check, and only a
//! few checks run at once, so neither hanging up nor many connections get round it.
//!
//! A client that keeps failing must not shut out a neighbour that has the right password. So a user's
//! pause is fixed when the attempt arrives, an address's attempts take their turns in order, and a
//! password that has just been replaced does not count as a guess.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tidelog_protocol::{ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use tidelog_coordinator::accounts::Mismatch;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How many failures cost nothing, and the longest pause that later ones do.
const FOR_A_USER: (u32, Duration) = (3, Duration::from_secs(4));
const FOR_AN_ADDRESS: (u32, Duration) = (20, Duration::from_millis(500));
/// An attempt that would have to wait longer for its address's turn is refused.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// An address, with a user or alone.
type Key = (IpAddr, Option<String>);

pub struct Attempts {
    /// How many there were, and when the last was.
    failures: Mutex<LruCache<Key, (u32, Instant)>>,
    /// The attempts of each address wait for its lock, which is fair.
    queues: Mutex<LruCache<IpAddr, Arc<tokio::sync::Mutex<()>>>>,
    /// Half of the cores may be hashing.
    turns: Arc<Semaphore>,
}

/// The right to make one check.
pub struct Turn {
    keys: [Key; 2],
    _permit: OwnedSemaphorePermit,
}

impl Attempts {
    pub fn new() -> Attempts {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let failures = Mutex::new(LruCache::sparse(REMEMBERED));
        let queues = Mutex::new(LruCache::sparse(REMEMBERED));
        Attempts { failures, queues, turns: Arc::new(Semaphore::new(cores.div_ceil(2))) }
    }

    pub async fn turn(&self, address: IpAddr, user: &str) -> Result<Turn> {
        let address = match address.to_canonical() {
            // One host usually has a whole /64.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        };
        let keys = [(address, Some(user.to_owned())), (address, None)];
        if let Some(ready_at) = self.ready_at(&keys[0]) {
            sleep_until(ready_at).await;
        }
        let deadline = Instant::now() + MAX_WAIT;
        let queue = self.queues.lock().get_or_insert(address, Arc::default).clone();
        let _first_in_queue = queue.lock().await;
        loop {
            let _permit = self.turns.clone().acquire_owned().await.expect("it is never closed");
            let Some(ready_at) = self.ready_at(&keys[1]).filter(|at| *at > Instant::now()) else {
                return Ok(Turn { keys, _permit });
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

    fn ready_at(&self, key: &Key) -> Option<Instant> {
        let (free, longest) = if key.1.is_some() { FOR_A_USER } else { FOR_AN_ADDRESS };
        let (count, last) = *self.failures.lock().get(key)?;
        let doublings = count.checked_sub(free)?;
        Some(last + FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(longest))
    }

    /// Records the outcome of the check, which is no mismatch if it has succeeded.
    pub fn note(&self, turn: Turn, mismatch: Option<Mismatch>) {
        let (mut failures, now) = (self.failures.lock(), Instant::now());
        match mismatch {
            None => {
                failures.pop(&turn.keys[0]);
                return;
            }
            Some(Mismatch::Outdated) => return,
            Some(Mismatch::Wrong) => {}
        }
        for key in turn.keys {
            let earlier = failures.get(&key).filter(|(_, last)| now - *last < FORGOTTEN_AFTER);
            let count = earlier.map_or(0, |(count, _)| *count).saturating_add(1);
            failures.put(key, (count, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many milliseconds the attempt has had to wait.
    async fn attempt(attempts: &Attempts, host: u8, user: &str, succeeds: bool) -> u128 {
        let began = Instant::now();
        attempts.note(
            attempts.turn([127, 0, 0, host].into(), user).await.unwrap(),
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
            let turn = attempts.turn([127, 0, 0, 1].into(), "ann").await.unwrap();
            attempts.note(turn, Some(Mismatch::Outdated));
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
            let turn = attempts.turn([127, 0, 0, 1].into(), &user.to_string()).await;
            turn.map(|turn| attempts.note(turn, Some(Mismatch::Wrong))).is_ok()
        };
        let checked = futures_util::future::join_all((0..500).map(guess)).await;
        assert_eq!(checked.into_iter().filter(|it| *it).count(), 30);
    }
}
