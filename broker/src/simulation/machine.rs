//! Chooses and runs steps. The steps that no client takes are here too: syncs, background tasks,
//! time, faults and crashes.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_storage::disk::sim::{Fault, PLENTY};
use tidelog_storage::disk::{Clock, Disk};

use super::events::Event;
use super::plan::{Step, pick};
use super::world::{World, note};
use crate::OpenError;
use crate::testing::TestBroker;

/// The lock is released while the broker does background work, so that other steps can run in the
/// middle of that work.
pub type Shared = Arc<Mutex<World>>;

const CLEANING: &str = "compaction";
const JOURNALLING: &str = "journalling";
const RETENTION: &str = "retention";
/// The tasks that hold no partition's or coordinator's lock while they wait for the disk.
const INTERRUPTIBLE_TASKS: [&str; 2] = [RETENTION, CLEANING];
/// The steps that wait for no sync, and so can be taken during one.
const DURING_A_SYNC: [Step; 3] = [Step::Produce, Step::Produce, Step::Read];
/// The steps that can be taken while a compaction syncs its new segments. It blocks only other
/// compactions then.
const DURING_A_CLEANING: [Step; 8] = [
    Step::Produce,
    Step::Transact,
    Step::Read,
    Step::AlterTopic,
    Step::DeleteTopic,
    Step::Trim,
    Step::Wait,
    Step::Task,
];

/// Takes the seed's next step, and restarts the broker if it crashed during that step.
pub fn step(shared: &Shared) {
    let mut guard = shared.lock();
    let world = &mut *guard;
    let step = world.plan.next_step(&mut world.rng);
    let step = if world.model.partitions.is_empty() && world.rng.bool() {
        Step::CreateTopic
    } else {
        step
    };
    world.stalled_for = world.stalled_for.saturating_sub(1);
    note!(world, "{step:?}");
    drop(guard);
    match step {
        Step::Sync => sync(shared),
        Step::Task => task(shared),
        _ => shared.lock().take(step),
    }
    let mut world = shared.lock();
    world.observe();
    if world.sim.is_halted() {
        world.events.count(Event::CrashesInsideAnOperation);
        world.crash();
        world.boot();
    }
}

fn sync(shared: &Shared) {
    let world = shared.lock();
    let job = if world.stalled_for == 0 { world.jobs.lock().pop_front() } else { None };
    drop(world);
    job.into_iter().for_each(|job| interleave(shared, false, job));
}

fn task(shared: &Shared) {
    let (broker, task) = {
        let mut world = shared.lock();
        let broker = world.broker();
        let task = broker.tasks[world.rng.usize(..broker.tasks.len())].name;
        (broker, task)
    };
    if task == JOURNALLING {
        return shared.lock().run_journal_task();
    }
    if !INTERRUPTIBLE_TASKS.contains(&task) {
        return shared.lock().run_task(task);
    }
    let result = interleave(shared, task == CLEANING, || broker.run_task(task));
    shared.lock().answer(task, result, &[]);
}

/// Runs `task`, and perhaps some other steps while it waits for the disk.
fn interleave<T>(shared: &Shared, is_cleaning: bool, task: impl FnOnce() -> T) -> T {
    let (sim, shared) = (shared.lock().sim.clone(), shared.clone());
    sim.interleave(task, move |path: &Path| {
        let world = &mut *shared.lock();
        // Only a segment that the cleaner wrote has its salt in its name.
        let is_rewrite = path.file_name().is_some_and(|it| it.as_encoded_bytes().contains(&b'-'));
        let (steps, event) = match is_cleaning && is_rewrite {
            true => (&DURING_A_CLEANING[..], Event::StepsDuringACleaning),
            false if world.plan.has_backpressure => return,
            false => (&DURING_A_SYNC[..], Event::StepsDuringASync),
        };
        for _ in 0..world.rng.u8(..4) {
            world.observe();
            let step = pick(&mut world.rng, steps);
            if world.plan.includes(step) && !world.sim.is_halted() {
                note!(world, "  meanwhile, {step:?}");
                world.events.count(event);
                world.take(step);
            }
        }
        world.observe();
    })
}

impl World {
    fn take(&mut self, step: Step) {
        match step {
            Step::Produce => self.produce(),
            Step::ProduceIdempotently => self.produce_idempotently(),
            Step::Transact => self.transact(),
            Step::DeliverLate => {
                self.deliver_copy();
                // That may have written a marker, which the model has to see before the next write.
                self.observe();
                self.deliver_late();
            }
            Step::AbortAsOperator => self.abort_as_operator(),
            Step::Read => self.read(),
            Step::CommitBookmark => self.commit_as_outsider(),
            Step::ReadBookmarks => self.read_back_bookmarks(),
            Step::DeleteBookmarks => self.delete_bookmarks(),
            Step::ActAsMember => self.act_as_member(),
            Step::CreateTopic => self.create_topic(),
            Step::AlterTopic => self.alter_topic(),
            Step::DeleteTopic => self.delete_topic(),
            Step::Trim => self.trim(),
            Step::Compact => self.compact(),
            Step::Sync => self.run_syncs(),
            Step::Task => {
                let others = self.task_names().into_iter().filter(|task| *task != CLEANING);
                let task = self.rng.choice(Vec::from_iter(others));
                self.run_task(task.expect("there are several"));
            }
            Step::Wait => {
                let longest = pick(&mut self.rng, &[100, 1000, 1000, 5000]);
                self.sim.advance(Duration::from_millis(self.rng.u64(..longest)));
            }
            Step::Stall => {
                self.stalled_for = self.rng.u32(10..100);
                self.events.count(Event::Stalls);
            }
            Step::JumpClock => self.jump_clock(),
            Step::FailChange | Step::FailRead | Step::FillDisk => self.inject_disk_fault(step, 8),
            Step::EvictPages => self.evict_pages(),
            Step::CrashSoon => self.sim.inject(self.rng.u64(..20), Fault::Halt),
            Step::Crash => {
                self.crash();
                self.boot();
            }
            Step::Stop => {
                self.stop();
                self.boot();
            }
        }
    }

    pub fn run_syncs(&mut self) {
        let jobs = std::mem::take(&mut *self.jobs.lock());
        jobs.into_iter().for_each(|job| job());
    }

    pub fn task_names(&self) -> Vec<&'static str> {
        self.broker().tasks.iter().map(|task| task.name).collect()
    }

    pub fn run_task(&mut self, name: &str) {
        let result = self.broker().run_task(name);
        self.answer(name, result, &[]);
    }

    /// A log uses the journal only once retention has noticed its small appends, the journal has been
    /// made, and retention has written that in the checkpoint. Chance alone would seldom get there
    /// between two crashes.
    fn run_journal_task(&mut self) {
        let needs_setup = self.broker().settings().data.journal_bytes > 0
            && self.sim.files("journal-").is_empty();
        let tasks =
            if needs_setup { &[RETENTION, JOURNALLING, RETENTION][..] } else { &[JOURNALLING] };
        for task in tasks {
            if !self.sim.is_halted() {
                self.run_task(task);
                self.observe();
            }
        }
    }

    fn jump_clock(&mut self) {
        let by = Duration::from_secs(pick(&mut self.rng, &[1, 10, 3600]));
        self.events.count(Event::ClockJumps);
        if self.rng.bool() {
            return self.sim.leap(by);
        }
        note!(self, "    back by {by:?}");
        self.sim.rewind(by);
        let now = self.sim.now();
        self.model
            .partitions
            .values_mut()
            .for_each(|partition_model| partition_model.clock_went_back(now));
    }

    /// Makes the disk fail within the next `within` operations, or changes its free space.
    fn inject_disk_fault(&mut self, how: Step, within: u64) {
        self.has_disk_faults = true;
        let after = self.rng.u64(..within);
        match how {
            Step::FailChange => {
                let kind = pick(&mut self.rng, &[ErrorKind::Other, ErrorKind::StorageFull]);
                self.sim.inject(after, Fault::Fail(kind));
            }
            Step::FailRead => self.sim.inject_into_reads(after),
            _ => {
                let room = self.plan.settings.data.reserve + self.rng.u64(..16 << 10);
                let free = pick(&mut self.rng, &[0, room % 1024, room, room, PLENTY, PLENTY]);
                note!(self, "    {free} bytes are free");
                self.sim.set_free_bytes(free);
            }
        }
    }

    fn evict_pages(&mut self) {
        if self.sim.evict() {
            self.model
                .partitions
                .values_mut()
                .for_each(|partition_model| partition_model.pages_were_lost());
            self.transactional_clients.iter_mut().flatten().for_each(|client| client.disconnect());
            self.events.count(Event::UnwrittenPagesEvicted);
        }
    }

    /// Ends the process. The disk is halted first, so that no destructor can tidy up.
    pub fn kill(&mut self) {
        self.sim.halt();
        self.events.add(Event::AcknowledgementsCutOff, self.awaited.len() as u64);
        self.awaited.clear();
        self.coordinator_requests.clear();
        self.jobs.lock().clear();
        self.broker = None;
        self.transactional_clients.iter_mut().flatten().for_each(|client| client.disconnect());
        self.sim.restart();
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.sim.cut_power();
        note!(self, "power cut, which leaves {:08x}", self.sim.digest());
        self.model
            .partitions
            .values_mut()
            .for_each(|partition_model| partition_model.power_was_cut());
        self.events.count(Event::PowerCuts);
    }

    pub fn crash(&mut self) {
        if self.chance(self.plan.power_cuts) {
            return self.cut_power();
        }
        self.kill();
        note!(self, "kill -9, which leaves {:08x}", self.sim.digest());
        self.events.count(Event::Kills);
    }

    /// Stops the broker as an operator would, and then perhaps the power.
    pub fn stop(&mut self) {
        let result = self.broker().close();
        if self.answer("stopping", result, &[]).done().is_some() {
            self.events.count(Event::CleanStops);
            if !self.has_disk_faults {
                self.model.partitions.values_mut().for_each(|partition_model| {
                    partition_model.require_durable(partition_model.end)
                });
            }
        }
        if self.rng.bool() { self.cut_power() } else { self.kill() }
    }

    pub fn delete_indexes(&mut self) {
        for index in self.sim.files(".index") {
            self.events.add(Event::IndexesDeleted, self.sim.remove(&index).is_ok());
        }
    }

    /// Starts the broker, retrying until it succeeds, and usually reads everything back.
    pub fn boot(&mut self) {
        loop {
            self.sim.withdraw_fault();
            if self.chance(0.1) {
                self.delete_indexes();
            }
            if self.chance(self.plan.faulty_recoveries) {
                match pick(&mut self.rng, &[Step::Crash, Step::FailChange, Step::FailRead]) {
                    how if how != Step::Crash && self.plan.includes(how) => {
                        self.inject_disk_fault(how, 30)
                    }
                    _ => self.sim.inject(self.rng.u64(..30), Fault::Halt),
                }
            }
            let struck = self.sim.struck();
            let outcome = self.start();
            // Some clients write before anyone reads, and some crashes come before either.
            if outcome.is_ok() && !self.sim.is_halted() && self.chance(0.8) {
                self.read_back();
            }
            match outcome {
                _ if self.sim.is_halted() => self.events.count(Event::CrashesInsideARecovery),
                Ok(()) => return,
                Err(error) => {
                    assert!(self.sim.struck() != struck, "10: the broker does not start: {error}");
                    if self.sim.struck().for_want_of_space > struck.for_want_of_space {
                        self.sim.set_free_bytes(PLENTY);
                    }
                }
            }
            self.crash();
        }
    }

    /// Tries once to start the broker.
    pub fn start(&mut self) -> Result<(), OpenError> {
        let opened = TestBroker::open(&self.sim, self.plan.settings.clone(), &self.jobs);
        note!(self, "starting: {:?}", opened.as_ref().map(drop).map_err(ToString::to_string));
        if let Err(error) = &opened {
            assert!(self.is_damaged || !is_damage(error), "9: nothing is damaged, but: {error}");
        }
        self.broker = Some(Arc::new(opened?));
        self.is_starting = true;
        self.observe();
        self.is_starting = false;
        self.model.catalog.clear_uncertain_changes();
        Ok(())
    }
}

pub fn is_damage(error: &OpenError) -> bool {
    match error {
        OpenError::Disk { cause, .. } => cause.is_damage(),
        OpenError::Catalog(error) => error.kind() == tidelog_protocol::ErrorKind::Corrupt,
        _ => false,
    }
}
