//! What a run measured.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::report::Table;

/// Durations in microseconds, to three figures. Anything over an hour counts as an hour.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Latencies {
        Latencies(Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn add(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_micros().try_into().unwrap_or(u64::MAX));
    }

    pub fn absorb(&mut self, other: &Latencies) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    /// Adds zeros until there are `total` measurements.
    pub fn pad_to(&mut self, total: u64) {
        self.0.saturating_record_n(0, total - self.0.len());
    }

    pub fn percentiles(&self) -> Percentiles {
        Percentiles {
            samples: self.0.len(),
            p50_us: self.0.value_at_quantile(0.5),
            p90_us: self.0.value_at_quantile(0.9),
            p99_us: self.0.value_at_quantile(0.99),
            p999_us: self.0.value_at_quantile(0.999),
            max_us: self.0.max(),
        }
    }
}

#[derive(Serialize)]
pub struct Percentiles {
    samples: u64,
    pub p50_us: u64,
    p90_us: u64,
    pub p99_us: u64,
    p999_us: u64,
    max_us: u64,
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Percentiles { p50_us, p99_us, p999_us, max_us, .. } = self;
        write!(f, "p50 {p50_us}µs, p99 {p99_us}µs, p99.9 {p999_us}µs, max {max_us}µs")
    }
}

#[derive(Serialize)]
pub struct Report {
    pub records: u64,
    seconds: f64,
    records_per_second: f64,
    bytes_per_second: f64,
    #[serde(flatten)]
    latency: Percentiles,
    /// What the percentiles are of.
    #[serde(skip)]
    measured: &'static str,
}

impl Report {
    pub fn new(
        records: u64,
        bytes: u64,
        elapsed: Duration,
        measured: &'static str,
        latencies: Latencies,
    ) -> Report {
        let seconds = elapsed.as_secs_f64();
        Report {
            records,
            seconds,
            records_per_second: records as f64 / seconds,
            bytes_per_second: bytes as f64 / seconds,
            latency: latencies.percentiles(),
            measured,
        }
    }

    pub fn table(&self) -> Table {
        let Report { records, seconds, records_per_second, .. } = self;
        let (megabytes, mut table) = (self.bytes_per_second / 1e6, Table::default());
        table
            .row(&[&"records", &format!("{records} in {seconds:.3}s")])
            .row(&[
                &"throughput",
                &format!("{records_per_second:.0} records/s, {megabytes:.1} MB/s"),
            ])
            .row(&[&self.measured, &self.latency]);
        table
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_and_percentiles_follow_from_the_measurements() {
        let mut latencies = Latencies::default();
        (1..=100).map(Duration::from_micros).for_each(|latency| latencies.add(latency));
        latencies.pad_to(1000);
        let report = Report::new(1000, 5000, Duration::from_millis(500), "wait", latencies);
        assert_eq!((report.records_per_second, report.bytes_per_second), (2000.0, 10_000.0));
        let Percentiles { p50_us, p99_us, p999_us, max_us, .. } = report.latency;
        assert_eq!([p50_us, p99_us, p999_us, max_us], [0, 90, 99, 100]);
    }
}
