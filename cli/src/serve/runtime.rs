//! The broker's threads, set up so that its memory shrinks again after a burst.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

const COLLECT_INTERVAL: Duration = Duration::from_millis(500);

pub fn start() -> io::Result<Runtime> {
    Builder::new_multi_thread().enable_all().on_thread_park(return_free_memory).build()
}

/// Returns this thread's free memory to the system. The allocator does that by itself only while a
/// thread keeps allocating, so an idle thread would keep its memory.
fn return_free_memory() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() >= COLLECT_INTERVAL {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}
