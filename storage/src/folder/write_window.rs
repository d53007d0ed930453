//! Keeps the disk's queue short while light writers wait behind heavy ones.
//!
//! A disk serves writes roughly in order. If heavy writers hand it seconds of work, a sync of one small
//! record takes seconds too. So once such a sync has been slow, the *write window* applies: heavy writers
//! need a [`WritePermit`] for each batch, which is given back when the batch has been synced. The window
//! bounds the bytes of all permits, and adapts like TCP's congestion window. It shrinks when their syncs
//! are slow, and grows when they are quick.
//!
//! Light writers need no permit. Without light writers the window does not apply, and costs nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use event_listener::Event;
use parking_lot::Mutex;

use crate::disk::Clock;

/// A partition is written heavily if more than this of it is not durable.
pub const MAX_LIGHT_BYTES: u64 = 256 << 10;
/// A sync that takes longer than this is slow.
const TARGET: Duration = Duration::from_millis(20);
/// How long the window applies after a light writer has last needed it.
const HOLD: Duration = Duration::from_secs(10);
const MIN_BYTES: u64 = 1 << 20;

pub struct WriteWindow {
    clock: Arc<dyn Clock>,
    /// When the light sync that is under way becomes slow, in microseconds. `u64::MAX` if there is none.
    slow_at: AtomicU64,
    /// In microseconds.
    applies_until: AtomicU64,
    state: Mutex<State>,
    released: Event,
}

struct State {
    size: u64,
    /// The bytes of all permits.
    in_flight: u64,
    /// The quickest sync of a heavy writer's batches, which is about what an empty queue allows.
    quickest: Duration,
    /// Whether a writer has been refused a permit since the last light sync.
    has_refused: bool,
}

/// A batch's share of the window, which is given back when this is dropped.
pub struct WritePermit {
    window: Arc<WriteWindow>,
    bytes: u64,
}

impl WriteWindow {
    pub(super) fn new(clock: Arc<dyn Clock>) -> Arc<WriteWindow> {
        let state =
            State { size: MIN_BYTES, in_flight: 0, quickest: Duration::MAX, has_refused: false };
        Arc::new(WriteWindow {
            clock,
            slow_at: AtomicU64::new(u64::MAX),
            applies_until: AtomicU64::new(0),
            state: Mutex::new(state),
            released: Event::new(),
        })
    }

    /// The time after `wait` from now, in microseconds.
    fn time_after(&self, wait: Duration) -> u64 {
        (self.clock.elapsed() + wait).as_micros() as u64
    }

    /// Whether heavy writers need permits now.
    pub fn applies(&self) -> bool {
        let now = self.time_after(Duration::ZERO);
        now < self.applies_until.load(Relaxed) || now > self.slow_at.load(Relaxed)
    }

    /// Waits until the window has room for `bytes`. A batch that is larger than the window goes alone.
    /// Callers are served in no particular order.
    pub async fn acquire(self: &Arc<Self>, bytes: u64) -> WritePermit {
        loop {
            let released = self.released.listen();
            if self.state.lock().try_take(bytes) {
                return WritePermit { window: self.clone(), bytes };
            }
            released.await;
        }
    }

    /// Runs a sync that light writers wait for.
    pub(super) fn sync_light<T>(&self, sync: impl FnOnce() -> T) -> T {
        let slow_at = self.time_after(TARGET);
        self.slow_at.fetch_min(slow_at, Relaxed);
        let outcome = sync();
        // A quick sync is no reason to stop if it was quick only because heavy writers were held back.
        let has_refused = std::mem::take(&mut self.state.lock().has_refused);
        if has_refused || self.time_after(Duration::ZERO) > slow_at {
            self.applies_until.store(self.time_after(HOLD), Relaxed);
        }
        self.slow_at.store(u64::MAX, Relaxed);
        outcome
    }

    /// Runs the sync that covers the batches of `permits`, and gives the permits back.
    pub(super) fn sync_heavy<T>(&self, permits: Vec<WritePermit>, sync: impl FnOnce() -> T) -> T {
        let (began, outcome) = (self.clock.elapsed(), sync());
        let bytes = permits.iter().map(|permit| permit.bytes).sum();
        self.state.lock().adapt(bytes, self.clock.elapsed() - began);
        outcome
    }
}

impl State {
    fn try_take(&mut self, bytes: u64) -> bool {
        let has_room = self.in_flight == 0 || self.in_flight + bytes <= self.size;
        match has_room {
            true => self.in_flight += bytes,
            false => self.has_refused = true,
        }
        has_room
    }

    /// Over one window's worth of syncs, the size halves if they are slow and grows by half if not.
    fn adapt(&mut self, bytes: u64, took: Duration) {
        // On a disk whose every sync is slow, only the time spent in its queue counts against the window.
        self.quickest = self.quickest.min(took);
        if took > TARGET.max(2 * self.quickest) {
            self.size = self.size.saturating_sub(bytes / 2).max(MIN_BYTES);
        } else if 2 * self.in_flight >= self.size {
            self.size += bytes / 2;
        }
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        self.window.state.lock().in_flight -= self.bytes;
        self.window.released.notify(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;
    use crate::disk::sim::Sim;

    const BATCH: u64 = 512 << 10;
    const MILLISECOND: Duration = Duration::from_millis(1);

    fn try_acquire(window: &Arc<WriteWindow>, bytes: u64) -> Option<WritePermit> {
        match pin!(window.acquire(bytes)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(permit) => Some(permit),
            Poll::Pending => None,
        }
    }

    /// Keeps the window full on a disk with this cost for each sync and each batch. Returns how many
    /// batches each sync covers, once that has settled.
    fn settled_batches(each_sync: Duration, each_batch: Duration) -> Vec<u32> {
        let sim = Sim::new(0);
        let window = WriteWindow::new(sim.env().clock);
        let round = |_| {
            let permits = Vec::from_iter(std::iter::from_fn(|| try_acquire(&window, BATCH)));
            let count = permits.len() as u32;
            window.sync_heavy(permits, || sim.advance(each_sync + count * each_batch));
            count
        };
        Vec::from_iter((0..40).map(round)).split_off(20)
    }

    #[test]
    fn the_window_settles_near_what_the_disk_writes_in_the_target_time() {
        let counts = settled_batches(Duration::ZERO, MILLISECOND);
        assert!(counts.iter().all(|count| (10..=31).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_disk_whose_every_sync_is_slow_still_gets_many_batches_for_each() {
        let counts = settled_batches(50 * MILLISECOND, MILLISECOND);
        assert!(counts.iter().all(|count| (25..=82).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_batch_that_is_larger_than_the_window_goes_alone() {
        let window = WriteWindow::new(Sim::new(0).env().clock);
        let small = try_acquire(&window, 1).unwrap();
        assert!(try_acquire(&window, 2 * MIN_BYTES).is_none());
        drop(small);
        let _large = try_acquire(&window, 2 * MIN_BYTES).unwrap();
        assert!(try_acquire(&window, 1).is_none());
    }

    #[test]
    fn the_window_applies_from_a_slow_light_sync_for_as_long_as_light_writers_gain_by_it() {
        let sim = Sim::new(0);
        let window = WriteWindow::new(sim.env().clock);
        window.sync_light(|| sim.advance(TARGET));
        assert!(!window.applies());
        window.sync_light(|| {
            sim.advance(2 * TARGET);
            assert!(window.applies());
        });

        let _full = try_acquire(&window, MIN_BYTES).unwrap();
        for _ in 0..3 {
            sim.advance(HOLD - TARGET);
            assert!(window.applies() && try_acquire(&window, 1).is_none());
            window.sync_light(|| ());
        }
        sim.advance(HOLD);
        assert!(!window.applies());
    }
}
