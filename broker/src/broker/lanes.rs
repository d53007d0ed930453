//! Threads that may block, in pools that share nothing.
//!
//! Each of tokio's pools has one lock, which every call would pass through. So there is a pool for
//! every few cores, and a thread keeps to the one that it was given first.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

const CORES_PER_LANE: usize = 4;
const THREADS_PER_LANE: usize = 512;
/// Chores wake the threads in turn, so under tokio's ten seconds a burst's threads would never end,
/// and each would keep its heap.
const KEEP_ALIVE: Duration = Duration::from_millis(500);

static LANES: LazyLock<Vec<Runtime>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    (0..cores.div_ceil(CORES_PER_LANE)).map(|_| new_lane()).collect()
});

/// Nothing of the runtime is used but its pool.
fn new_lane() -> Runtime {
    Builder::new_current_thread()
        .max_blocking_threads(THREADS_PER_LANE)
        .thread_keep_alive(KEEP_ALIVE)
        .thread_name("tidelog-disk")
        .build()
        .expect("a runtime without drivers opens nothing")
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static LANE: usize = THREADS_SEEN.fetch_add(1, Relaxed) % LANES.len());
    LANES[LANE.with(|it| *it)].spawn_blocking(work)
}

/// Runs `work` to its end, even if the future is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn(work).await.unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic()))
}
