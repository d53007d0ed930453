//! Virtual time, which all the machines share. It moves only when no task can run.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::Timestamp;
use tidelog_storage::disk::Clock;

#[derive(Clone, Default)]
pub struct Time(Arc<Mutex<Timers>>);

#[derive(Default)]
struct Timers {
    now: Duration,
    made: u64,
    /// By deadline, and then in the order in which they were made.
    waiting: BTreeMap<(Duration, u64), Waker>,
}

pub struct Sleep {
    time: Time,
    key: (Duration, u64),
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Time {
    pub fn elapsed(&self) -> Duration {
        self.0.lock().now
    }

    pub fn sleep(&self, length: Duration) -> Sleep {
        let mut timers = self.0.lock();
        timers.made += 1;
        Sleep { time: self.clone(), key: (timers.now + length, timers.made) }
    }

    /// Jumps to the next timer, and wakes its task.
    pub fn advance(&self) {
        let mut timers = self.0.lock();
        let ((deadline, _), waker) = timers.waiting.pop_first().expect("every task is stuck");
        timers.now = deadline;
        drop(timers);
        waker.wake();
    }
}

/// One machine's clock, whose time of day is `ahead` of the true one.
pub struct MachineClock {
    pub time: Time,
    pub ahead: Duration,
}

impl Clock for MachineClock {
    fn now(&self) -> Timestamp {
        Timestamp(1_700_000_000_000 + (self.elapsed() + self.ahead).as_millis() as i64)
    }

    fn elapsed(&self) -> Duration {
        self.time.elapsed()
    }

    fn pause(&self, _: Duration) {}
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut timers = self.time.0.lock();
        if timers.now >= self.key.0 {
            return Poll::Ready(());
        }
        timers.waiting.insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.time.0.lock().waiting.remove(&self.key);
    }
}
