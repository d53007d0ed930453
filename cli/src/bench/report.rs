//! What a run measured.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;
use serde_json::{Value, json};

use crate::report::{Printer, Table};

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

/// What a benchmark prints: `json` for a program, or `table` for a person. A benchmark may add its
/// own figures to both.
pub struct Report {
    pub json: Value,
    pub table: Table,
}

impl Report {
    /// `measured` says what the latencies are of.
    pub fn new(
        records: u64,
        bytes: u64,
        elapsed: Duration,
        measured: &str,
        latencies: Latencies,
    ) -> Report {
        let (seconds, latency) = (elapsed.as_secs_f64(), latencies.percentiles());
        let (record_rate, byte_rate) = (records as f64 / seconds, bytes as f64 / seconds);
        let throughput = format!("{record_rate:.0} records/s, {:.1} MB/s", byte_rate / 1e6);
        let mut table = Table::default();
        table.row(&[&"records", &format!("{records} in {seconds:.3}s")]);
        table.row(&[&"throughput", &throughput]).row(&[&measured, &latency]);
        let json = json!({
            "records": records,
            "seconds": seconds,
            "records_per_second": record_rate,
            "bytes_per_second": byte_rate,
        });
        let mut report = Report { json, table };
        report.add_fields(json!(latency));
        report
    }

    /// Adds the fields of a JSON object.
    pub fn add_fields(&mut self, fields: Value) {
        for (name, value) in fields.as_object().into_iter().flatten() {
            self.json[name] = value.clone();
        }
    }

    pub fn print(&self, printer: Printer) -> Result<()> {
        printer.print(&self.json, &self.table)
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
        let rates =
            ["records_per_second", "bytes_per_second"].map(|name| report.json[name].clone());
        assert_eq!(rates, [2000.0, 10_000.0]);
        let percentiles =
            ["p50_us", "p99_us", "p999_us", "max_us"].map(|name| report.json[name].clone());
        assert_eq!(percentiles, [0, 90, 99, 100]);
    }
}
