//! Counters and histograms that take no lock, and those that the storage layer keeps about itself.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Upper bounds in seconds, for work that should take no time.
const LATENCIES: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    10.0,
];

#[derive(Default)]
pub struct StorageMeters {
    pub segment_syncs: Histogram,
    pub journal_syncs: Histogram,
    pub compactions: Counter,
    pub failed_compactions: Counter,
    pub compaction_time: Stopwatch,
    pub compacted_bytes: Counter,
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
    /// The sum is a float so that it cannot overflow, although one wrong event time can add
    /// decades.
    pub fn add(&self, time: Duration) {
        let add = |bits| Some((f64::from_bits(bits) + time.as_secs_f64()).to_bits());
        let _ = self.0.fetch_update(Relaxed, Relaxed, add);
    }

    pub fn seconds(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }
}

pub struct Histogram {
    bounds: &'static [f64],
    /// One count for each bound, and one for the values above them all.
    counts: Box<[Counter]>,
    pub sum: Stopwatch,
}

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram::with_bounds(LATENCIES)
    }
}

impl Histogram {
    pub fn with_bounds(bounds: &'static [f64]) -> Histogram {
        let counts = (0..=bounds.len()).map(|_| Counter::default()).collect();
        Histogram { bounds, counts, sum: Stopwatch::default() }
    }

    pub fn observe(&self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.counts[self.bounds.partition_point(|bound| *bound < seconds)].add(1);
        self.sum.add(time);
    }

    /// Each upper bound, with how many values lie between it and the bound before. The last is
    /// `f64::MAX`.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = self.bounds.iter().copied().chain([f64::MAX]);
        bounds.zip(self.counts.iter().map(Counter::get)).collect()
    }
}
