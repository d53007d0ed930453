//! The workload of one seed. Each seed leaves out some kinds of step and favours others, so it
//! reaches states that an even mix would almost never reach.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tidelog_config::Settings;
use tidelog_protocol::Compression;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Produce,
    ProduceIdempotently,
    Transact,
    DeliverLate,
    AbortAsOperator,
    Read,
    CommitBookmark,
    ReadBookmarks,
    DeleteBookmarks,
    ActAsMember,
    CreateTopic,
    AlterTopic,
    DeleteTopic,
    Trim,
    Compact,
    Sync,
    Task,
    Wait,
    Stall,
    JumpClock,
    FailChange,
    FailRead,
    FillDisk,
    EvictPages,
    Crash,
    CrashSoon,
    Stop,
}

/// The default `data.reserve`. With it, everything but producing still works when another program
/// has filled the disk.
pub const AMPLE_RESERVE: u64 = 128 << 20;

/// Each step's usual weight, and whether a seed may leave it out.
const MIX: &[(Step, u32, bool)] = &[
    (Step::Produce, 40, true),
    (Step::ProduceIdempotently, 60, true),
    (Step::Transact, 180, true),
    (Step::DeliverLate, 10, true),
    (Step::AbortAsOperator, 3, true),
    (Step::Read, 30, true),
    (Step::CommitBookmark, 12, true),
    (Step::ReadBookmarks, 5, true),
    (Step::DeleteBookmarks, 1, true),
    (Step::ActAsMember, 40, true),
    (Step::CreateTopic, 6, false),
    (Step::AlterTopic, 4, true),
    (Step::DeleteTopic, 2, true),
    (Step::Trim, 3, true),
    (Step::Compact, 4, true),
    (Step::Sync, 40, false),
    (Step::Task, 70, false),
    (Step::Wait, 20, false),
    (Step::Stall, 2, true),
    (Step::JumpClock, 2, true),
    (Step::FailChange, 8, true),
    (Step::FailRead, 5, true),
    (Step::FillDisk, 4, true),
    (Step::EvictPages, 20, true),
    (Step::Crash, 3, false),
    (Step::CrashSoon, 4, false),
    (Step::Stop, 1, true),
];

#[derive(Debug)]
pub struct Plan {
    pub steps: u32,
    weights: Vec<(Step, u32)>,
    pub keys: u8,
    pub max_value_bytes: usize,
    pub compression: Compression,
    /// How often a crash is a power cut.
    pub power_cuts: f64,
    /// How often a recovery meets a fault of its own.
    pub faulty_recoveries: f64,
    /// How often an answer does not reach its client.
    pub lost_answers: f64,
    /// Whether an append can be made to wait for a sync.
    pub has_backpressure: bool,
    pub settings: Settings,
}

impl Plan {
    pub fn new(rng: &mut Rng) -> Plan {
        let mut weigh = |&(step, usual, is_optional): &(Step, u32, bool)| {
            (step, usual * pick(rng, &[0, 0, 1, 2, 2, 2, 6][if is_optional { 0 } else { 2 }..]))
        };
        let weights = MIX.iter().map(&mut weigh).collect();
        let (mut settings, has_backpressure) = (Settings::default(), rng.u8(..4) == 0);
        settings.data.dir = "/data".into();
        settings.data.reserve = pick(rng, &[0, 4 << 10, AMPLE_RESERVE]);
        settings.data.journal_bytes = pick(rng, &[0, 4 << 10, 16 << 10, 64 << 10]);
        settings.limits.open_files = if has_backpressure { rng.usize(1..8) } else { 512 };
        if has_backpressure {
            settings.data.max_unsynced = pick(rng, &[1 << 10, 1 << 20]);
        }
        // The smallest of these has room for only three keys.
        settings.memory.compaction = pick(rng, &[96, 1 << 10, 1 << 20]);
        settings.memory.read_cache = pick(rng, &[0, 4 << 10, 64 << 10]);
        settings.memory.tail = pick(rng, &[0, 4 << 10, 1 << 20]);
        if rng.u8(..3) == 0 {
            settings.producers.ttl = Duration::from_secs(1);
            settings.transactions.id_ttl = Duration::from_secs(pick(rng, &[5, 1 << 20]));
        }
        Plan {
            steps: rng.u32(100..600),
            weights,
            keys: pick(rng, &[2, 5, 20]),
            max_value_bytes: pick(rng, &[20, 20, 20, 200, 200, 200, 200, 4000]),
            compression: pick(rng, &[Compression::None, Compression::None, Compression::Snappy]),
            power_cuts: pick(rng, &[0.3, 0.7, 1.0]),
            faulty_recoveries: pick(rng, &[0.0, 0.3, 0.6]),
            lost_answers: pick(rng, &[0.0, 0.1, 0.3]),
            has_backpressure,
            settings,
        }
    }

    pub fn includes(&self, step: Step) -> bool {
        self.weights.iter().any(|&(other, weight)| other == step && weight > 0)
    }

    pub fn next_step(&self, rng: &mut Rng) -> Step {
        let mut left = rng.u32(..self.weights.iter().map(|(_, weight)| weight).sum::<u32>());
        let is_hit = |&&(_, weight): &&(Step, u32)| {
            left.checked_sub(weight).map(|rest| left = rest).is_none()
        };
        self.weights.iter().find(is_hit).expect("the weights add up").0
    }
}

/// Random values for the topic settings that the simulation exercises. The `serial` makes each
/// result unique.
pub fn topic_settings(rng: &mut Rng, serial: u64) -> BTreeMap<String, String> {
    let choices: [(&str, &[&str]); 11] = [
        ("durability", &["sync", "sync", "async"]),
        ("cleanup.policy", &["delete", "delete", "compact", "compact", "compact,delete"]),
        ("retention.ms", &["-1", "-1", "-1", "2000", "20000", "200000"]),
        ("retention.bytes", &["-1", "-1", "-1", "1", "3000"]),
        ("retention.paused", &["false", "false", "false", "false", "true"]),
        ("segment.bytes", &["1024", "1024", "2048", "65536"]),
        ("segment.ms", &["1000", "3600000"]),
        ("delete.retention.ms", &["0", "0", "5000"]),
        ("min.compaction.lag.ms", &["0", "0", "0", "1000"]),
        ("min.cleanable.dirty.ratio", &["0", "0.5"]),
        // A batch may be sent again after the clock has gone back by an hour.
        ("message.timestamp.after.max.ms", &["none"]),
    ];
    let chosen = choices.map(|(key, values)| (key.to_owned(), pick(rng, values).to_owned()));
    let unique = ("max.message.bytes".to_owned(), (1_000_000 + serial).to_string());
    chosen.into_iter().chain([unique]).collect()
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
