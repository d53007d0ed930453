//! What one seed is made of. Each seed leaves out some faults and some clients, so it reaches states that
//! an even mix would almost never reach.

use std::time::Duration;

use fastrand::Rng;
use tidelog_config::Settings;

use super::time::millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Pause,
    Kill,
    /// The process dies in the middle of its work on the disk.
    Halt,
    PowerCut,
    PowerCutEverywhere,
    CleanStop,
    Isolation,
    OneWayPartition,
    /// A leader's entries are held up, while its heartbeats get through.
    HeldPushes,
    /// A node learns no metadata, though it answers the controller.
    HeldMetadata,
    FailingDisk,
    FullDisk,
    SlowDisk,
    Wipe,
    Damage,
    /// An operator drains a node, and later resumes it.
    Drain,
    /// An operator removes a node, or calls that off. An empty node takes the place of one that has gone.
    Removal,
    /// An operator moves a partition by hand, or has the cluster balanced.
    Reassignment,
}

const FAULTS: [Fault; 18] = {
    use Fault::*;
    [
        Pause,
        Kill,
        Halt,
        PowerCut,
        PowerCutEverywhere,
        CleanStop,
        Isolation,
        OneWayPartition,
        HeldPushes,
        HeldMetadata,
        FailingDisk,
        FullDisk,
        SlowDisk,
        Wipe,
        Damage,
        Drain,
        Removal,
        Reassignment,
    ]
};

#[derive(Debug)]
pub struct Plan {
    pub machines: usize,
    /// Whether the cluster begins as one node, which the others join while it serves.
    pub grows: bool,
    pub faults: Vec<Fault>,
    /// The longest time between the beginnings of two faults, in milliseconds.
    pub fault_gap: u64,
    /// How long the clients and the faults go on.
    pub length: Duration,
    /// The chance that a message or a command is lost. It is as likely to be late, and to be doubled.
    pub mishaps: f64,
    /// Whether some topics have other numbers of copies, or another minimum, than the defaults.
    pub varies_copies: bool,
    pub keys: u8,
    /// The chance that a record is a tombstone.
    pub tombstones: f64,
    /// How far apart the machines' clocks may be, in milliseconds.
    pub max_skew: u64,
    pub move_rate: u64,
    pub replace_after: Duration,
    journal_bytes: u64,
    reserve: u64,
    tail_bytes: u64,
    max_unsynced: u64,
}

impl Plan {
    pub fn new(rng: &mut Rng) -> Plan {
        let mut faults = Vec::from_iter(FAULTS.into_iter().filter(|_| rng.u8(..3) == 0));
        faults.push(pick(rng, &FAULTS));
        let (machines, grows) = pick(
            rng,
            &[
                (3, false),
                (3, false),
                (3, false),
                (3, false),
                (3, true),
                (4, false),
                (4, true),
                (5, false),
            ],
        );
        Plan {
            machines,
            grows,
            varies_copies: !faults.contains(&Fault::Damage) && rng.u8(..3) == 0,
            faults,
            fault_gap: pick(rng, &[500, 1200, 2500]),
            length: millis(rng.u64(6000..14_000)),
            mishaps: pick(rng, &[0.0, 0.005, 0.03]),
            keys: pick(rng, &[2, 5, 20]),
            tombstones: pick(rng, &[0.0, 0.2, 0.2, 0.5]),
            max_skew: pick(rng, &[0, 0, 100, 3000]),
            move_rate: pick(rng, &[4 << 10, 100 << 20]),
            replace_after: millis(pick(rng, &[2500, 900_000])),
            journal_bytes: pick(rng, &[0, 8 << 10, 64 << 10]),
            reserve: pick(rng, &[0, 4 << 10]),
            tail_bytes: pick(rng, &[0, 1 << 20]),
            max_unsynced: pick(rng, &[1 << 10, 1 << 20, 1 << 20, 1 << 20]),
        }
    }

    /// Three nodes to which nothing happens but what a script does.
    pub fn calm(rng: &mut Rng) -> Plan {
        Plan {
            machines: 3,
            grows: false,
            mishaps: 0.0,
            tombstones: 0.0,
            max_skew: 0,
            move_rate: 100 << 20,
            replace_after: millis(900_000),
            max_unsynced: 1 << 20,
            ..Plan::new(rng)
        }
    }

    /// Like [`Plan::calm`], with a node more than a partition has copies.
    pub fn roomy(rng: &mut Rng) -> Plan {
        Plan { machines: 4, move_rate: 8 << 10, replace_after: millis(20_000), ..Plan::calm(rng) }
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.audit.file = None;
        settings.cluster.seeds = Some(Vec::new());
        (settings.cluster.move_rate, settings.cluster.replace_after) =
            (self.move_rate, Some(self.replace_after));
        settings.data.dir = "/data".into();
        (settings.data.journal_bytes, settings.data.reserve) = (self.journal_bytes, self.reserve);
        settings.data.max_unsynced = self.max_unsynced;
        settings.memory.read_cache = self.tail_bytes / 16;
        (settings.memory.tail, settings.memory.compaction) = (self.tail_bytes, 4 << 10);
        settings
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
