//! Runs seeds, each on one thread, and tells how to replay one that fails.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use parking_lot::Mutex;

use super::machine::{self, Shared};
use super::tally::{Event, Tally};
use super::world::{History, World};

/// Runs the seeds on every core, and panics with the lowest that fails.
pub fn run_all(seeds: Range<u64>) -> Tally {
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let total = Mutex::new(Tally::default());
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|it| *it < end.load(Relaxed))
        {
            match catch_unwind(|| run(seed, None)) {
                Ok(world) => total.lock().merge(&world.lock().tally),
                Err(_) => _ = end.fetch_min(seed, Relaxed),
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let seed = end.into_inner();
    assert!(
        seed == seeds.end,
        "seed {seed} failed. Replay it with:\n\
         SIMULATION_SEEDS={seed} cargo test --workspace --lib simulation::invariants"
    );
    total.into_inner()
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
    shared.lock().finale();
    shared.lock().tally.count(Event::Seeds);
    shared
}
