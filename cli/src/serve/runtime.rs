//! The broker's threads, set up so that its memory shrinks again after a burst.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

const COLLECT_INTERVAL: Duration = Duration::from_millis(500);

pub fn start() -> io::Result<Runtime> {
    Builder::new_multi_thread().enable_all().on_thread_park(return_free_memory).build()
}

/// The allocator gives memory back only while it is being used, and only that of its own thread.
fn return_free_memory() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() >= COLLECT_INTERVAL {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}
