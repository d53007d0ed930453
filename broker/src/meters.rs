//! What the broker counts and times about itself. Nothing that happens for each batch takes a lock.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::ErrorKind;

/// Upper bounds in seconds, for work that should take no time.
const LATENCIES: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    10.0,
];
const DELAYS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 3600.0, 86400.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listener {
    Grpc,
    Kafka,
    Http,
}

/// The classes by which requests are timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Produce,
    Fetch,
    Group,
    Transaction,
    Admin,
}

impl Listener {
    pub const ALL: [Listener; 3] = [Listener::Grpc, Listener::Kafka, Listener::Http];

    pub fn as_str(self) -> &'static str {
        ["grpc", "kafka", "http"][self as usize]
    }
}

impl Work {
    pub const ALL: [Work; 5] =
        [Work::Produce, Work::Fetch, Work::Group, Work::Transaction, Work::Admin];

    pub fn as_str(self) -> &'static str {
        ["produce", "fetch", "group", "transaction", "admin"][self as usize]
    }
}

#[derive(Default)]
pub struct Meters {
    pub traffic: Traffic,
    listeners: [ListenerMeters; Listener::ALL.len()],
    pub segment_syncs: Histogram,
    pub journal_syncs: Histogram,
    pub event_delays: Delays,
    /// How long peers have been held back, for each reason.
    pub memory_waits: Stopwatch,
    pub disk_waits: Stopwatch,
    pub quota_waits: Stopwatch,
    pub compactions: Counter,
    pub failed_compactions: Counter,
    pub compaction_time: Stopwatch,
    pub compacted_bytes: Counter,
    /// By the name of their kind.
    pub errors: Mutex<BTreeMap<String, u64>>,
    pub lost_audit_events: Counter,
    /// In milliseconds since the epoch: the cut of the latest backup that was sent whole.
    pub last_backup: AtomicI64,
}

#[derive(Default)]
pub struct ListenerMeters {
    pub opened: Counter,
    pub closed: Counter,
    pub refused: Counter,
    pub failed_handshakes: Counter,
    pub logins: Counter,
    pub failed_logins: Counter,
    requests: [Histogram; Work::ALL.len()],
}

impl Meters {
    pub fn of(&self, listener: Listener) -> &ListenerMeters {
        &self.listeners[listener as usize]
    }

    pub fn count_error(&self, kind: ErrorKind) {
        *self.errors.lock().entry(kind.name()).or_default() += 1;
    }
}

impl ListenerMeters {
    pub fn requests(&self, work: Work) -> &Histogram {
        &self.requests[work as usize]
    }

    pub fn connections(&self) -> u64 {
        let closed = self.closed.get();
        self.opened.get().saturating_sub(closed)
    }
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A sum of durations.
#[derive(Default)]
pub struct Stopwatch(AtomicU64);

impl Stopwatch {
    /// A float does not wrap, although one wrong event time can add decades.
    pub fn add(&self, time: Duration) {
        let add = |bits| Some((f64::from_bits(bits) + time.as_secs_f64()).to_bits());
        let _ = self.0.fetch_update(Relaxed, Relaxed, add);
    }

    pub fn seconds(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }
}

/// Of one topic, or of all.
#[derive(Default)]
pub struct Traffic {
    pub appended: Flow,
    pub fetched: Flow,
}

#[derive(Default)]
pub struct Flow {
    pub records: Counter,
    pub bytes: Counter,
}

impl Traffic {
    /// The names of [`Traffic::totals`].
    pub const NAMES: [&str; 4] =
        ["appended_records", "appended_bytes", "fetched_records", "fetched_bytes"];

    pub fn totals(&self) -> [u64; 4] {
        let Traffic { appended, fetched } = self;
        [&appended.records, &appended.bytes, &fetched.records, &fetched.bytes].map(Counter::get)
    }
}

impl Flow {
    pub fn add(&self, records: u64, bytes: u64) {
        self.records.add(records);
        self.bytes.add(bytes);
    }
}

pub struct Histogram {
    bounds: &'static [f64],
    /// One for each bound, and one for the rest.
    counts: Box<[Counter]>,
    pub sum: Stopwatch,
}

/// A histogram of times that can be long.
pub struct Delays(pub Histogram);

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram::with(LATENCIES)
    }
}

impl Default for Delays {
    fn default() -> Delays {
        Delays(Histogram::with(DELAYS))
    }
}

impl Histogram {
    fn with(bounds: &'static [f64]) -> Histogram {
        let counts = (0..=bounds.len()).map(|_| Counter::default()).collect();
        Histogram { bounds, counts, sum: Stopwatch::default() }
    }

    pub fn observe(&self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.counts[self.bounds.partition_point(|bound| *bound < seconds)].add(1);
        self.sum.add(time);
    }

    /// Each upper bound, with the count of what is above the one before. The last is `f64::MAX`.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = self.bounds.iter().copied().chain([f64::MAX]);
        bounds.zip(self.counts.iter().map(Counter::get)).collect()
    }
}
