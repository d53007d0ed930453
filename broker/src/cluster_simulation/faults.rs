//! Choosing the faults of a seed. They overlap, and each ends by itself.

use std::io::ErrorKind;
use std::rc::Rc;

use tidelog_replication::{Duty, PartitionState};
use tidelog_storage::disk::sim::{self, PLENTY};
use tidelog_storage::log::LogId;

use super::plan::Fault;
use super::time::millis;
use super::world::{World, note};

impl World {
    pub async fn cause_faults(self: Rc<Self>) {
        loop {
            self.sleep(1..self.plan.fault_gap).await;
            if self.is_healed.get() {
                return;
            }
            let machines = self.all_machines().len();
            if machines < self.plan.machines && self.chance(0.7) {
                self.install(machines);
                continue;
            }
            // Leaders have the most to lose.
            let logs = Vec::from_iter(self.agreed.get().logs().map(|(log, _)| log));
            let leader = self.leader(self.pick(&logs)).filter(|_| self.chance(0.5));
            let (fault, machine) =
                (self.pick(&self.plan.faults), leader.unwrap_or(self.any_machine()));
            self.spawn(|world| world.cause(fault, machine));
        }
    }

    async fn cause(self: Rc<Self>, fault: Fault, machine: usize) {
        if self.is_healed.get() {
            return;
        }
        note!(self, "FAULT {fault:?} on m{machine}");
        let (disk, longest) = (self.disk(machine), self.pick(&[300, 3000, 3000, 8000]));
        let lasts = || self.sleep(1..longest);
        match fault {
            Fault::Pause => {
                self.set_paused(machine, true);
                lasts().await;
                self.set_paused(machine, false);
            }
            Fault::Kill | Fault::Halt | Fault::PowerCut | Fault::CleanStop => {
                if fault == Fault::Halt {
                    disk.inject(self.between(0..20), sim::Fault::Halt);
                    let deadline = self.now() + millis(1000);
                    while !disk.is_halted() && self.now() < deadline {
                        self.sleep(1..20).await;
                    }
                    disk.withdraw_fault();
                    self.model.borrow_mut().may_lose_unsynced = true;
                }
                match fault {
                    Fault::CleanStop => self.stop(machine).await,
                    _ if self.is_healed.get() && !disk.is_halted() => {}
                    Fault::PowerCut => self.cut_power(machine),
                    Fault::Halt if self.chance(0.5) => self.cut_power(machine),
                    _ => self.kill(machine),
                }
                lasts().await;
                self.start(machine);
            }
            Fault::PowerCutEverywhere => {
                for machine in self.all_machines() {
                    self.cut_power(machine);
                    self.spawn(|world| async move {
                        world.sleep(1..1500).await;
                        world.start(machine);
                    });
                }
            }
            Fault::Isolation | Fault::OneWayPartition => {
                for other in self.all_machines().filter(|other| *other != machine) {
                    for (from, to) in [(machine, other), (other, machine)] {
                        if fault == Fault::Isolation || self.chance(0.4) {
                            self.cut(from, to);
                        }
                    }
                }
                lasts().await;
                self.reconnect(machine);
            }
            Fault::HeldPushes => {
                self.hold_pushes(machine, true);
                lasts().await;
                self.hold_pushes(machine, false);
            }
            Fault::HeldMetadata => {
                self.held_metadata.borrow_mut().insert(machine);
                lasts().await;
                self.held_metadata.borrow_mut().remove(&machine);
            }
            Fault::FailingDisk => {
                self.model.borrow_mut().may_lose_unsynced = true;
                for _ in 0..self.between(1..5) {
                    let (after, kind) = (
                        self.between(0..12),
                        self.pick(&[ErrorKind::Other, ErrorKind::StorageFull]),
                    );
                    match self.chance(0.8) {
                        _ if self.is_healed.get() => {}
                        true => disk.inject(after, sim::Fault::Fail(kind)),
                        false => disk.inject_into_reads(after),
                    }
                    self.sleep(1..400).await;
                    if self.chance(0.5) {
                        disk.evict();
                    }
                }
            }
            Fault::FullDisk => {
                self.model.borrow_mut().may_lose_unsynced = true;
                disk.set_free_bytes(self.pick(&[0, 1 << 10, 8 << 10]));
                lasts().await;
                disk.set_free_bytes(PLENTY);
            }
            Fault::SlowDisk => {
                self.set_stalled(machine, true);
                lasts().await;
                self.set_stalled(machine, false);
            }
            Fault::Wipe if self.can_lose(machine) => self.install(machine),
            Fault::Damage if self.damaged.get().is_none() && !self.logs().is_empty() => {
                let is_whole = self.agreed.get().logs().all(|(_, state)| state.in_sync.len() >= 3);
                if is_whole {
                    self.damage(machine, self.pick(&self.logs()));
                }
            }
            Fault::Wipe | Fault::Damage => {}
            Fault::Drain => self.change_duty_for_a_while(machine, Duty::Draining, lasts()).await,
            // With fewer nodes, the only sound copy of a log could be the one that goes.
            Fault::Removal if self.nodes_sure_to_stay() < 3 => {}
            Fault::Removal => {
                self.asked_to_leave.borrow_mut().insert(self.node(machine));
                self.change_duty_for_a_while(machine, Duty::Leaving, lasts()).await;
            }
            Fault::Reassignment => self.reassign_any().await,
        }
    }

    /// A request to leave may be agreed on long after it was made. That matters if a copy can be damaged,
    /// or if a topic may ask for two.
    fn nodes_sure_to_stay(&self) -> usize {
        let asked = self.asked_to_leave.borrow();
        let needs_two = self.plan.faults.contains(&Fault::Damage) || self.plan.varies_copies;
        self.agreed.get().staying().filter(|id| !(needs_two && asked.contains(id))).count()
    }

    /// Whether every log has a complete and sound copy on another machine.
    fn can_lose(&self, machine: usize) -> bool {
        let (node, metadata) = (self.node(machine), self.agreed.get());
        let is_safe = |(_, state): (LogId, &PartitionState)| {
            !state.replicas.contains(&node)
                || state.replicas.iter().any(|it| *it != node && state.is_complete(*it))
        };
        self.damaged.get().is_none() && metadata.logs().all(is_safe)
    }

    /// Flips a bit in one of the log's segments. Damage past the checkpoint could pass for a torn tail, so
    /// a replica that has any such part is left alone.
    pub fn damage(&self, machine: usize, log: LogId) {
        let (Some(broker), Some(replica)) = (self.broker(machine), self.replica(machine, log))
        else {
            return;
        };
        let (storage, marks, disk) =
            (&broker.partitions.storage, replica.watermarks(), self.disk(machine));
        let is_settled = marks.serving && marks.synced.min(marks.high_watermark) == marks.written;
        if !is_settled || storage.checkpoint(&[replica]).is_err() {
            return;
        }
        let files = disk.files(&format!("{}/", storage.store.folder(log).display()));
        let Some(segment) = files.iter().find(|it| it.extension().is_some_and(|it| it == "log"))
        else {
            return;
        };
        note!(self, "{segment:?} of m{machine} is damaged");
        self.damaged.set(Some(machine));
        self.model.borrow_mut().has_damage = true;
        disk.tamper(segment, |bytes| {
            if let Some(byte) = bytes.last_mut() {
                *byte ^= 1;
            }
        });
    }

    /// Ends every fault.
    pub fn heal(self: &Rc<Self>) {
        note!(self, "HEALED");
        self.is_healed.set(true);
        self.held_metadata.borrow_mut().clear();

        for machine in self.all_machines() {
            self.reconnect(machine);
            self.hold_pushes(machine, false);
            self.set_paused(machine, false);
            self.set_stalled(machine, false);
            self.disk(machine).withdraw_fault();
            self.disk(machine).set_free_bytes(PLENTY);
            self.start(machine);
        }
        (self.all_machines().len()..self.plan.machines).for_each(|machine| self.install(machine));
    }
}
