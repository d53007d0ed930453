//! What the broker counts and times about itself. Nothing that happens for each batch takes a lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use parking_lot::Mutex;
use tidelog_protocol::ErrorKind;
pub use tidelog_storage::meters::{Counter, Histogram, Stopwatch, StorageMeters};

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
    pub storage: Arc<StorageMeters>,
    /// How long producers have been held back until the disk caught up.
    pub disk_waits: Stopwatch,
    pub traffic: Traffic,
    listeners: [ListenerMeters; Listener::ALL.len()],
    pub event_delays: Delays,
    /// How long peers have been held back, for each reason.
    pub memory_waits: Stopwatch,
    pub quota_waits: Stopwatch,
    /// By the name of their kind.
    pub errors: Mutex<BTreeMap<&'static str, u64>>,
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
    pub fn new(storage: Arc<StorageMeters>) -> Arc<Meters> {
        Arc::new(Meters { storage, ..Meters::default() })
    }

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

/// A histogram of times that can be long.
pub struct Delays(pub Histogram);

impl Default for Delays {
    fn default() -> Delays {
        Delays(Histogram::with_bounds(DELAYS))
    }
}
