//! Runs seeds, each on one thread, and tells how to replay one that fails.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::thread;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Watermarks;
use tokio::sync::mpsc;

use super::history::History;
use super::plan::Plan;
use super::world::{PATIENCE, World, note};

/// How many seeds may fail before the rest are left out, if their histories are being saved.
const MAX_SAVED_FAILURES: usize = 12;

/// What happens between the forming of a cluster and the final checks.
#[derive(Clone, Copy)]
pub struct Script {
    pub plan: fn(&mut Rng) -> Plan,
    pub run: fn(Rc<World>) -> LocalBoxFuture<'static, ()>,
}

impl Script {
    /// Runs the seeds on every core, and panics with the lowest that fails.
    pub fn run_all(self, seeds: Range<u64>) {
        let test = thread::current().name().unwrap_or_default().to_owned();
        let folder = std::env::var_os("SIMULATION_HISTORIES");
        let max_failures = if folder.is_some() { MAX_SAVED_FAILURES } else { 1 };
        let (left, failures) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
        let work = || {
            while let Some(seed) =
                { left.lock().next() }.filter(|_| failures.lock().len() < max_failures)
            {
                let Err(why) = self.run_seed(seed, None) else { continue };
                failures.lock().insert(seed, why);
                if let Some(folder) = &folder {
                    let path = Path::new(folder)
                        .join(format!("{}-{seed}", test.rsplit("::").next().unwrap_or_default()));
                    std::fs::write(path, self.replay(seed).0).expect("the folder takes files");
                }
            }
        };
        thread::scope(|scope| {
            (0..thread::available_parallelism().map_or(1, usize::from))
                .for_each(|_| drop(scope.spawn(work)));
        });
        if let Some((seed, why)) = failures.into_inner().pop_first() {
            panic!(
                "seed {seed} failed: {why}\nSave its history with:\n\
                 SIMULATION_SEEDS={seed} SIMULATION_HISTORIES=/tmp cargo test --workspace --lib {test}"
            );
        }
    }

    /// Runs one seed, and returns its history and its outcome.
    pub fn replay(self, seed: u64) -> (String, Result<(), String>) {
        let history = History::default();
        let outcome = tracing::subscriber::with_default(history.clone(), || {
            self.run_seed(seed, Some(history.clone()))
        });
        history.add(format_args!("{outcome:?}"));
        let text = history.text.lock().clone();
        (text, outcome)
    }

    fn run_seed(self, seed: u64, history: Option<History>) -> Result<(), String> {
        let (mut rng, (requests, received)) = (Rng::with_seed(seed), mpsc::unbounded_channel());
        let (plan, mut order) = ((self.plan)(&mut rng), rng.fork());
        let (world, is_done) =
            (Rc::new(World::new(plan, rng, history, requests)), Rc::new(Cell::new(false)));
        note!(world, "{:?}", world.plan);
        let done = is_done.clone();
        world.spawn(|world| async move {
            world.form(received).await;
            (self.run)(world.clone()).await;
            world.final_checks().await;
            done.set(true);
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut noted = BTreeMap::new();
            while !is_done.get() {
                world.executor.step(&mut order);
                assert!(world.now() < 8 * PATIENCE, "11: a request is never answered");
                if world.history.is_some() {
                    note_watermarks(&world, &mut noted);
                }
            }
        }));
        // The tasks refer to the world, which would otherwise never be dropped.
        world.all_machines().for_each(|machine| world.disk(machine).halt());
        world.executor.kill(|_| true);
        outcome.map_err(|panic| match panic.downcast::<String>() {
            Ok(why) => *why,
            Err(other) => other.downcast_ref::<&str>().copied().unwrap_or_default().to_owned(),
        })
    }
}

/// Adds to the history each replica that has changed since it was last `noted`.
fn note_watermarks(world: &World, noted: &mut BTreeMap<(usize, LogId), Watermarks>) {
    for machine in world.all_machines() {
        for replica in
            world.broker(machine).map(|it| it.partitions.storage.replicas()).unwrap_or_default()
        {
            let it = replica.watermarks();
            if noted.insert((machine, replica.id), it) != Some(it) {
                let role = match (it.serving, it.follows, it.is_established) {
                    (false, ..) => "is out of service",
                    (_, true, _) => "follows",
                    (.., true) => "leads",
                    _ => "is elected",
                };
                note!(
                    world,
                    "    m{machine} {} {role} in epoch {}.{}: start {} stable {} committed {} durable {} written {} cleaned {} purged {}",
                    replica.id,
                    it.epoch,
                    it.generation,
                    it.start,
                    it.last_stable,
                    it.high_watermark,
                    it.durable,
                    it.written,
                    it.compacted.cleaned_to,
                    it.compacted.purged_to
                );
            }
        }
    }
}
