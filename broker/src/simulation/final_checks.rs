//! The checks at the end of every run. The faults stop, and everything must work again. Then the
//! power is cut once more, the indexes are deleted, and finally a file is damaged.

use std::time::Duration;

use tidelog_coordinator::transaction::{Phase, TransactionRef};
use tidelog_protocol::Isolation;
use tidelog_protocol::batch::Producer;
use tidelog_storage::disk::Disk;
use tidelog_storage::disk::sim::PLENTY;
use tidelog_storage::log::LogId;

use super::events::Event;
use super::machine::is_damage;
use super::plan::AMPLE_RESERVE;
use super::readers::Scan;
use super::transactional::LONGEST_TIMEOUT;
use super::world::{TOPICS, World, note};
use crate::running_clock::RunningClock;

const SECOND: Duration = Duration::from_secs(1);
const COMPACTION_LAG: Duration = SECOND;

impl World {
    pub fn final_checks(&mut self) {
        self.stop_faults();
        if self.plan.settings.data.reserve == AMPLE_RESERVE && self.rng.bool() {
            self.check_full_disk();
        }
        self.check_progress();
        if self.rng.bool() {
            // Even an `async` topic is synced within a second.
            self.run_everything(Duration::ZERO);
            self.run_everything(SECOND);
            self.model
                .partitions
                .values_mut()
                .for_each(|partition_model| partition_model.require_durable(partition_model.end));
        }
        self.cut_power();
        self.start().expect("10: the broker does not start");
        let before = self.read_back_strictly();
        self.stop();
        self.delete_indexes();
        self.start().expect("10: the broker does not start without indexes");
        assert_eq!(
            self.read_back_strictly(),
            before,
            "10: a stop or the loss of indexes changed a result"
        );
        self.stop();
        self.damage_a_file();

        let struck = self.sim.struck();
        self.events.add(Event::FailedChanges, struck.changes);
        self.events.add(Event::FailedSyncs, struck.syncs);
        self.events.add(Event::FailedReads, struck.reads);
        self.events.add(Event::WritesToAFullDisk, struck.for_want_of_space);
        self.kill();
    }

    /// Stops the faults, and gives the broker time to recover from them.
    fn stop_faults(&mut self) {
        note!(self, "the faults stop");
        self.sim.withdraw_fault();
        self.sim.set_free_bytes(PLENTY);
        self.plan.lost_answers = 0.0;
        // One round recovers the logs and the next finds the open transactions, which then time out.
        self.run_everything(Duration::ZERO);
        self.run_everything(Duration::ZERO);
        self.read_back();
        self.has_disk_faults = false;
        let is_active = |world: &World| {
            let all = world.broker().list_transactions();
            let is_active = |phase: Phase| phase == Phase::Open || phase.is_ending();
            all.expect("11: transactions stay out of service")
                .iter()
                .any(|it| is_active(it.1.phase()))
        };
        if is_active(self) {
            self.time_out_transactions();
            self.run_everything(Duration::ZERO);
        }
        assert!(!is_active(self), "11: a transaction hangs");
        assert!(self.awaited.is_empty(), "11: a request is never answered");
        let outage = self.broker().status().outages.pop().map(|outage| outage.why);
        assert_eq!(outage, None, "11: a log stays out of service");
    }

    /// Lets the longest timeout pass in small steps, because the broker would treat one long step
    /// as a pause and not count it.
    fn time_out_transactions(&mut self) {
        for _ in 0..LONGEST_TIMEOUT.div_duration_f64(RunningClock::MAX_STEP).ceil() as u32 {
            self.sim.advance(RunningClock::MAX_STEP);
            self.observe();
            self.run_task("ending transactions");
        }
    }

    fn run_everything(&mut self, pause: Duration) {
        self.sim.advance(pause);
        self.observe();
        for task in self.task_names() {
            self.run_task(task);
            self.run_syncs();
            self.observe();
        }
    }

    /// Another program fills the disk. Records must be refused, and everything else must work.
    fn check_full_disk(&mut self) {
        // A ballast that could not be made is tried again only by the next start.
        self.stop();
        self.start().expect("10: the broker does not start");
        self.run_everything(Duration::ZERO);
        note!(self, "the disk is full");
        self.sim.set_free_bytes(0);
        if self.rng.bool() {
            self.crash();
            self.start().expect("11: the broker does not start on a full disk");
        }
        self.run_everything(SECOND);
        self.read_back();
        self.commit_as_outsider();
        self.trim();
        self.delete_topic();
        self.run_everything(SECOND);
        self.has_disk_faults = true;
        if let Some(log) = self.any_log() {
            let sent = self.new_batch(log, Producer::NONE, None);
            let is_refused = self.send(&sent).refusal().is_some();
            assert!(is_refused, "11: a record has eaten into the reserve");
        }
        self.has_disk_faults = false;
        self.sim.set_free_bytes(PLENTY);
        self.events.count(Event::FullDisksManaged);
    }

    /// Checks that everything makes progress. The disk has no faults now, so only a client's own
    /// mistakes may cause errors.
    fn check_progress(&mut self) {
        for name in TOPICS {
            if self.broker().topic_named(name).is_none() {
                self.create(name);
            }
        }
        let logs: Vec<_> = self.model.partitions.keys().copied().collect();
        let serials = self.write_everywhere(&logs);
        self.commit_as_outsider();
        // The second round is for the logs that the journal had no room for.
        self.run_syncs();
        self.run_syncs();
        self.observe();
        assert!(self.awaited.is_empty(), "11: a request is never answered");
        assert!(serials.iter().all(|it| self.acknowledged.contains(it)), "11: a write failed");
        // Even on request, compaction spares what is younger than its topic's lag.
        self.sim.advance(
            self.latest.since(self.broker().services.partitions.expiry_time()) + COMPACTION_LAG,
        );
        self.observe();
        for name in TOPICS {
            if !self.compact_topic(name) {
                continue;
            }
            let id = self.broker().topic_named(name).expect("it was compacted").def.id;
            for log in logs.iter().filter(|log| log.topic == id) {
                let scan = self.scan(*log, Isolation::Committed).expect("11: a read failed");
                self.partition_model(*log).check_compacted(&scan.records);
            }
        }
    }

    /// Writes to each partition, alone and in a transaction, and returns the batches' serials.
    fn write_everywhere(&mut self, logs: &[LogId]) -> Vec<u64> {
        let txn = self.acquire("shared", None).expect("11: an id cannot be taken").txn;
        let TransactionRef { producer_id: id, epoch, .. } = self.model.transactions[txn].txn_ref;
        let mut serials = Vec::new();
        for &log in logs {
            let within = self.new_batch(log, Producer { id, epoch, sequence: 0 }, Some(txn));
            let alone = self.new_batch(log, Producer::NONE, None);
            self.send_in_transaction(&within);
            self.send(&alone);
            serials.extend([within.serial, alone.serial]);
        }
        self.send_end(txn, true).done().expect("11: a transaction cannot commit");
        serials
    }

    /// Reads everything back, and requires that no open transaction holds a reader back.
    fn read_back_strictly(&mut self) -> Vec<Option<Scan>> {
        let scans = self.read_back();
        assert!(scans.iter().flatten().all(|scan| scan.is_settled), "11: a transaction hangs");
        scans
    }

    /// Damages one file. The broker must still serve everything, or else report the damage.
    fn damage_a_file(&mut self) {
        let mut files = self.sim.files("/logs/");
        files.extend(self.sim.files("/checkpoint"));
        let path = self.rng.choice(files).expect("there is a checkpoint");
        let (how, at) = (self.rng.u8(..8), self.rng.usize(..));
        note!(self, "damaging {path:?} in way {how}");
        match how {
            0 => self.sim.remove(&path).expect("the faults have stopped"),
            1 if !path.ends_with("checkpoint") => {
                self.sim.tamper(&path, |bytes| bytes.truncate(at % bytes.len().max(1)));
            }
            _ => self.sim.tamper(&path, |bytes| {
                let index = at / 8 % bytes.len().max(1);
                bytes.get_mut(index).into_iter().for_each(|byte| *byte ^= 1 << (at % 8));
            }),
        }
        (self.is_damaged, self.has_disk_faults) = (true, true);
        self.events.count(Event::DamagedFiles);
        match self.start() {
            Ok(()) => drop(self.read_back()),
            Err(error) => {
                assert!(is_damage(&error), "9: damage passes for something else: {error}")
            }
        }
    }
}
