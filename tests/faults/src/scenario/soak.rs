//! A long, light load, under which nothing may grow.
//!
//! The first third of the run is for filling the TTL and the caches. Each gauge's mean over the last
//! third may then exceed that over the middle one by [`MARGIN_PERCENT`], or by its own slack if
//! that is more. A run too short to warm up gets four times the slack, and finds only gross leaks.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::interval;

use super::MIB;
use crate::rig::{Broker, Disk, Rig, Site, UnderLoad};
use crate::workload::Load;

const MARGIN_PERCENT: f64 = 10.0;
const SAMPLES_PER_THIRD: usize = 100;
const MAX_TTL: Duration = Duration::from_secs(60);
/// Until then, what the broker remembers of visitors is still building up.
const WARM_UP: Duration = Duration::from_secs(120);

struct Gauge {
    name: &'static str,
    /// Growth that is only noise, however small the mean.
    slack: f64,
    samples: Vec<f64>,
}

pub async fn run(site: &Site, duration: Duration) -> Result<()> {
    let disk = Disk::ext4(site, 1024 * MIB)?;
    let ttl = MAX_TTL.min(duration / 3);
    let mut broker = Broker::new(site, disk.path());
    // A large ballast would widen the margin for disk use.
    broker.set("data.reserve", MIB);
    for setting in ["groups.bookmark_ttl", "producers.ttl", "transactions.id_ttl"] {
        broker.set(setting, format!("{}s", MAX_TTL.as_secs()));
    }
    let load = Load { pause: Duration::from_millis(700), ttl: Some(ttl), ..Load::default() };
    let mut rig = Rig::start(site, broker, load).await?;

    let leeway = if duration / 3 < WARM_UP { 4.0 } else { 1.0 };
    let mut gauges = [("anonymous MiB", 2.0), ("descriptors", 8.0), ("MiB on disk", 1.0)]
        .map(|(name, slack)| Gauge { name, slack: slack * leeway, samples: Vec::new() });
    let mut ticks = interval(duration / (3 * SAMPLES_PER_THIRD as u32));
    for _ in 0..3 * SAMPLES_PER_THIRD {
        ticks.tick().await;
        let [memory, descriptors, space] = &mut gauges;
        memory.samples.push(rig.broker.anonymous_bytes()? as f64 / MIB as f64);
        descriptors.samples.push(rig.broker.descriptors()? as f64);
        space.samples.push(disk.used_bytes()? as f64 / MIB as f64);
    }

    for gauge in &gauges {
        let ([first, middle, last], name, limit) = (gauge.means(), gauge.name, gauge.limit());
        println!("  {name}, by thirds: {first:.1}, {middle:.1}, {last:.1} (at most {limit:.1})");
    }
    rig.finish().await?;
    let grown: Vec<_> = gauges.iter().filter(|it| it.has_grown()).map(|it| it.name).collect();
    ensure!(grown.is_empty(), "these have grown: {}", grown.join(", "));
    Ok(())
}

impl Gauge {
    fn means(&self) -> [f64; 3] {
        let len = self.samples.len() / 3;
        [0, 1, 2].map(|third| self.samples[third * len..][..len].iter().sum::<f64>() / len as f64)
    }

    fn limit(&self) -> f64 {
        let middle = self.means()[1];
        middle + self.slack.max(middle * MARGIN_PERCENT / 100.0)
    }

    fn has_grown(&self) -> bool {
        self.means()[2] > self.limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_growth_past_both_the_margin_and_the_slack_counts() {
        let has_grown =
            |samples: [f64; 3]| Gauge { name: "", slack: 2.0, samples: samples.into() }.has_grown();
        assert!(!has_grown([1.0, 100.0, 109.0]));
        assert!(has_grown([1.0, 100.0, 111.0]));
        assert!(!has_grown([1.0, 5.0, 6.9]));
        assert!(has_grown([1.0, 5.0, 7.1]));
    }
}
