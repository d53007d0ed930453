//! The counters and histograms behind the broker's metrics. Those that are updated for each batch
//! are atomic, so that measuring takes no lock on the path of a record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_protocol::ErrorKind;

pub use tidelog_storage::meters::{Counter, Histogram, Stopwatch, StorageMeters};

/// The bucket bounds of [`Delays`], in seconds.
const DELAYS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 3600.0, 86400.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Listener {
    Grpc,
    Kafka,
    Http,
}

/// The kinds of request, each of which has its own histogram of latencies.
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
    /// For each batch, the time from its latest event time to its append.
    pub event_delays: Delays,
    /// How long clients have waited for memory.
    pub memory_waits: Stopwatch,
    /// How long clients have waited because they were over a quota.
    pub quota_waits: Stopwatch,
    /// How many errors callers have been given, by the name of their kind.
    pub errors: Mutex<BTreeMap<&'static str, u64>>,
    pub lost_audit_events: Counter,
    /// The instant that the latest complete backup captured, in milliseconds since the Unix epoch.
    pub last_backup: AtomicI64,
}

/// One listener's connections, logins and requests.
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
        // `closed` is read first, so that a connection which ends meanwhile cannot make the count
        // too low.
        let closed = self.closed.get();
        self.opened.get().saturating_sub(closed)
    }
}

/// The records and bytes that have been appended and fetched, for one topic or for the whole
/// broker.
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
    /// The names of the values that [`Traffic::totals`] returns, in the same order.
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

/// A histogram of durations from a millisecond to a day.
pub struct Delays(pub Histogram);

impl Default for Delays {
    fn default() -> Delays {
        Delays(Histogram::with_bounds(DELAYS))
    }
}

/// What one node holds, and what it has done since it started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    /// The totals of its [`Traffic`].
    pub traffic: [u64; 4],
    pub free_bytes: u64,
    pub stored_bytes: u64,
    pub connections: u64,
}
