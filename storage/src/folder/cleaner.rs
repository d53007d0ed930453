//! Runs the cleaner, which compacts logs and erases their trimmed records.
//!
//! A cleaning is planned under the partition's lock, and then rewrites segments without it. A
//! partition has one at a time, and several partitions can be cleaned at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_config::Settings;
use tidelog_protocol::{ErrorKind, Offset, Result};

use super::cleaner_slots::{Slot, Slots};
use super::{Replica, RoundRobin, Storage, stopping};
use crate::log::{Cleaning, Log, LogId, Segment};
use crate::partition::Partition;

/// How long a partition whose cleaning failed is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// The most rounds that an idle partition waits. The promised time within which expired bytes leave
/// the disk allows for this.
const MAX_IDLE_ROUNDS: usize = 2;

/// How many passes of one compaction may bring it no nearer to its end. Such a pass purges tombstones,
/// or has been overtaken by a change of the log or its settings.
const MAX_IDLE_PASSES: usize = 10;

/// An erasure has to start again if the topic's settings change while it runs.
const MAX_ERASURE_ATTEMPTS: usize = 3;

pub struct Cleaner {
    pub slots: Slots,
    pub bytes_per_second: f64,
    pub rate_lifted_until: Mutex<Duration>,
    round_robin: RoundRobin,
    retry_at: Mutex<BTreeMap<LogId, Duration>>,
}

impl Cleaner {
    pub fn new(Settings { memory, compaction, .. }: &Settings) -> Cleaner {
        Cleaner {
            slots: Slots::new(compaction.threads, memory.compaction as usize),
            bytes_per_second: compaction.rate as f64,
            rate_lifted_until: Mutex::default(),
            round_robin: RoundRobin::default(),
            retry_at: Mutex::default(),
        }
    }
}

impl Storage {
    /// Makes one pass over each partition that is due. A failure in one does not stop the rest.
    /// Several threads may do this at once, and each passes over the partitions that another is cleaning.
    pub fn clean(&self) {
        let (clock, retry_at) = (&self.store.env.clock, &self.cleaner.retry_at);
        retry_at.lock().retain(|_, at| *at > clock.elapsed());
        let now = self.now();
        for replica in self.cleaner.round_robin.next(self, MAX_IDLE_ROUNDS, |_| false) {
            if !replica.may_need_cleaning(now) && !self.store.is_full() {
                continue;
            }
            if !replica.watermarks().serving
                || replica.cleaning.is_locked()
                || retry_at.lock().contains_key(&replica.id)
            {
                continue;
            }
            // On a full disk, any garbage is worth a pass, and no active segment will fill up.
            let is_urgent =
                self.store.is_full() && replica.with_partition(|it| it.settings().compact);
            let cleaned = self.clean_once(&replica, None);
            match cleaned.and_then(|_| if is_urgent { self.compact(&replica) } else { Ok(()) }) {
                Ok(()) => {}
                Err(_) if self.stopping.load(Ordering::Relaxed) => return,
                Err(error) => {
                    tracing::warn!(%error, "a cleaning failed, and will be tried again");
                    retry_at.lock().insert(replica.id, clock.elapsed() + RETRY_AFTER);
                }
            }
        }
    }

    /// Compacts everything that `replica` holds now, in as many passes as its keys need.
    pub fn compact(&self, replica: &Arc<Replica>) -> Result<()> {
        let end = replica.watermarks().written;
        replica.with_partition(Partition::seal).iter().for_each(Segment::save_index);
        replica.sync()?;
        let (cleaned_to, mut idle_passes) = (|| replica.watermarks().compacted.cleaned_to, 0);
        while idle_passes < MAX_IDLE_PASSES {
            let before = cleaned_to();
            if !self.clean_once(replica, Some(end))? {
                return Ok(());
            }
            idle_passes += usize::from(cleaned_to() == before);
        }
        Err(ErrorKind::Unavailable
            .because(format!("the compaction of {} makes no progress; try again", replica.name)))
    }

    /// Erases every record that has been trimmed so far from the partition's segments.
    pub fn erase_trimmed(&self, replica: &Arc<Replica>) -> Result<()> {
        let trimmed_to =
            replica.with_partition_in_background(|it| it.log().map(Log::trimmed_to))?;
        let is_erased = |log: &Log| !log.has_unerased_below(trimmed_to);
        let is_done = || replica.with_partition_in_background(|it| it.log().map(is_erased));
        for _ in 0..MAX_ERASURE_ATTEMPTS {
            if is_done()? {
                return Ok(());
            }
            self.lift_throttle();
            self.checkpoint(std::slice::from_ref(replica))?;
            let hasten = |log: &mut Log| log.erase_without_delay(replica.expiry_time());
            replica.with_partition(|partition| partition.serving().map(hasten))?;
            replica.sync()?;
            self.clean_by_plan(replica, |partition| {
                Ok(partition.log()?.plan_erasure(replica.expiry_time(), partition.settings()))
            })?;
        }
        is_done()?.then_some(()).ok_or_else(|| {
            ErrorKind::Unavailable.because("trimmed records are still being erased; try again")
        })
    }

    /// Makes one pass if one is due, and returns true if so.
    fn clean_once(&self, replica: &Arc<Replica>, forced_to: Option<Offset>) -> Result<bool> {
        self.clean_by_plan(replica, |partition| {
            partition.check_serving()?;
            if partition.holds_cleaning() {
                return Ok(None);
            }
            let (log, now) = (partition.log()?, replica.expiry_time());
            Ok(log.plan_cleaning(now, partition.settings(), forced_to))
        })
    }

    fn clean_by_plan(
        &self,
        replica: &Arc<Replica>,
        plan: impl FnOnce(&mut Partition) -> Result<Option<Cleaning>>,
    ) -> Result<bool> {
        let (_no_other_cleaning, slot) = (replica.cleaning.lock(), self.cleaner.slots.take());
        let generation = replica.watermarks().generation;
        let Some(cleaning) = replica.with_partition_in_background(plan)? else { return Ok(false) };
        let (meters, clock) = (&self.store.meters, &self.store.env.clock);
        let (began, outcome) =
            (clock.elapsed(), self.run_cleaning(replica, cleaning, generation, slot));
        meters.compaction_time.add(clock.elapsed() - began);
        let counter =
            if outcome.is_ok() { &meters.compactions } else { &meters.failed_compactions };
        counter.add(1);
        outcome.map(|()| true)
    }

    fn run_cleaning(
        &self,
        replica: &Arc<Replica>,
        mut cleaning: Cleaning,
        generation: u64,
        mut slot: Slot,
    ) -> Result<()> {
        cleaning.room = slot.take_disk(cleaning.disk_wanted(), self.space.measure());
        let memory = slot.take_memory(cleaning.memory_wanted());
        let report =
            |cause| replica.with_partition(|partition| partition.report_read(&cause, generation));
        let mut keep_going = self.pace_for(replica, generation);
        let spare = |keys: &mut _, time| self.spare_tombstones(replica.id, keys, time);
        while let Some(swap) =
            cleaning.next_swap(memory, &spare, &mut keep_going).map_err(report)?
        {
            let (installed, freed) = replica.with_partition(|partition| {
                let before = partition.stored_bytes();
                let installed = partition.install(&cleaning, swap);
                (installed, before.saturating_sub(partition.stored_bytes()))
            });
            // A swap that was refused is dropped here, outside the lock, since that deletes its files.
            if installed.is_err() {
                break;
            }
            self.store.meters.compacted_bytes.add(freed);
            self.checkpoint(std::slice::from_ref(replica))?;
        }
        if self.stopping.load(Ordering::Relaxed) { Err(stopping()) } else { Ok(()) }
    }
}
