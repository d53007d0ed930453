//! Keeps the disk's queue short while light writers wait behind heavy ones.
//!
//! A disk serves writes roughly in order. If heavy writers hand it seconds of work, a sync of one small
//! record takes seconds too. So once such a sync has been slow, the *write window* applies: heavy writers
//! need a [`WritePermit`] for each batch, which is given back when the batch has been synced. The window
//! bounds the bytes of all permits, and adapts like TCP's congestion window. It shrinks when their syncs
//! are slow, and grows when they are quick.
//!
//! A writer is light or heavy by its partition. Light writers need no permit, and without them the window does not apply, and costs nothing.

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
/// After this many syncs in a row with the smallest window, the disk's own speed is measured anew.
const MAX_SYNCS_AT_FLOOR: u64 = 16;

pub struct WriteWindow {
    clock: Arc<dyn Clock>,
    /// When the oldest light sync that is under way becomes slow, in microseconds. Any light sync that ends
    /// clears this to `u64::MAX`, because it has just shown how the disk is doing.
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
    syncs_at_floor: u64,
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
        let state = State {
            size: MIN_BYTES,
            in_flight: 0,
            quickest: Duration::MAX,
            syncs_at_floor: 0,
            has_refused: false,
        };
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
        self.quickest = self.quickest.min(took);
        self.syncs_at_floor = if self.size == MIN_BYTES { self.syncs_at_floor + 1 } else { 0 };
        // If even the smallest window does not help, the disk itself has become slower.
        if self.syncs_at_floor > MAX_SYNCS_AT_FLOOR {
            self.quickest = took;
        }
        // On a disk whose every sync is slow, only the time spent in its queue counts against the window.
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

    /// Keeps the window full on a disk that needs `each_sync`, and a millisecond more for each batch.
    /// Returns how many batches each sync covers, once that has settled.
    fn settled_batches(sim: &Sim, window: &Arc<WriteWindow>, each_sync: Duration) -> Vec<u32> {
        let round = |_| {
            let permits = Vec::from_iter(std::iter::from_fn(|| try_acquire(window, BATCH)));
            let count = permits.len() as u32;
            window.sync_heavy(permits, || sim.advance(each_sync + count * MILLISECOND));
            count
        };
        Vec::from_iter((0..60).map(round)).split_off(40)
    }

    #[test]
    fn the_window_settles_near_the_target_time_and_opens_again_if_the_disk_itself_becomes_slow() {
        let sim = Sim::new(0);
        let window = WriteWindow::new(sim.env().clock);
        let counts = settled_batches(&sim, &window, Duration::ZERO);
        assert!(counts.iter().all(|count| (10..=31).contains(count)), "{counts:?}");
        let counts = settled_batches(&sim, &window, 100 * MILLISECOND);
        assert!(counts.iter().all(|count| (50..=160).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_disk_whose_every_sync_is_slow_still_gets_many_batches_for_each() {
        let sim = Sim::new(0);
        let counts = settled_batches(&sim, &WriteWindow::new(sim.env().clock), 50 * MILLISECOND);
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
