//! Exponential backoff between attempts, and when to report an outage that goes on.

use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(20);
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(1);
/// In a cluster another node soon takes over, so a long delay would outlast the outage.
pub(crate) const MAX_CLUSTER_DELAY: Duration = Duration::from_millis(150);

/// The state of a run of failures with no success in between. The default is no failure yet.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    unreported_since: Option<Instant>,
    delay: Duration,
}

impl Backoff {
    /// How long to wait before the next attempt. Jitter keeps many clients out of step.
    pub fn next_delay(&mut self) -> Duration {
        self.next_delay_up_to(MAX_DELAY)
    }

    pub fn next_delay_up_to(&mut self, max_delay: Duration) -> Duration {
        self.delay = (self.delay * 2).min(max_delay).max(FIRST_DELAY);
        self.delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Records a failure. Returns true if it should be reported, which is once every `max_wait`.
    pub fn is_overdue(&mut self, max_wait: Duration, now: Instant) -> bool {
        let is_overdue = now - *self.unreported_since.get_or_insert(now) >= max_wait;
        if is_overdue {
            self.unreported_since = Some(now);
        }
        is_overdue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outage_is_reported_once_for_each_timeout() {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        let max_wait = Duration::from_secs(10);
        let reported =
            (0..25).filter(|&s| backoff.is_overdue(max_wait, start + Duration::from_secs(s)));
        assert_eq!(reported.collect::<Vec<_>>(), [10, 20]);
    }

    #[test]
    fn delays_grow_up_to_a_limit() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= FIRST_DELAY);
        assert!(delays[10..].iter().all(|delay| (MAX_DELAY / 2..=MAX_DELAY).contains(delay)));
    }
}
