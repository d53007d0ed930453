//! Runs seeds, each on one thread, and tells how to replay one that fails.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::events::{Event, EventCounts};
use super::machine::{self, Shared};
use super::world::{History, World};

/// If no seed ends for this long, those that are still running have deadlocked.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs the seeds on every core, and panics with the lowest that fails.
pub fn run_all(seeds: Range<u64>) -> EventCounts {
    let (report, reports) = mpsc::channel();
    let left = Arc::new(Mutex::new(seeds));
    for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
        let (report, left) = (report.clone(), left.clone());
        thread::spawn(move || {
            for seed in std::iter::from_fn(|| left.lock().next()) {
                let _ = report.send((seed, None));
                let events = catch_unwind(|| std::mem::take(&mut run(seed, None).lock().events));
                if events.is_err() {
                    *left.lock() = 0..0;
                }
                let _ = report.send((seed, events.ok()));
            }
        });
    }
    drop(report);

    let (mut total, mut unfinished) = (EventCounts::default(), BTreeSet::new());
    while let Ok((seed, events)) = reports.recv_timeout(DEADLOCK_TIMEOUT) {
        unfinished.insert(seed);
        if let Some(events) = events {
            unfinished.remove(&seed);
            total.merge(&events);
        }
    }
    match unfinished.first() {
        None => total,
        Some(seed) => panic!(
            "seed {seed} failed. Replay it with:\n\
             SIMULATION_SEEDS={seed} cargo test --workspace --lib simulation::invariants -- --nocapture"
        ),
    }
}

/// Runs one seed, and returns a digest of all that was asked, answered and stored.
pub fn replay(seed: u64, is_printed: bool) -> u32 {
    let world = run(seed, Some(History { digest: crc32fast::Hasher::new(), is_printed }));
    let history = world.lock().history.take();
    history.expect("it was given one").digest.finalize()
}

fn run(seed: u64, history: Option<History>) -> Shared {
    let shared = Arc::new(Mutex::new(World::new(seed, history)));
    let steps = shared.lock().plan.steps;
    shared.lock().boot();
    for _ in 0..steps {
        machine::step(&shared);
    }
    shared.lock().final_checks();
    shared.lock().events.count(Event::Seeds);
    shared
}
