//! A cluster under one fault after another.
//!
//! In each round a fault strikes, at times a second one joins it, and then both are lifted. The cluster
//! has to become whole with no command from an operator, and every client has to get on, before the
//! next round. So no more than one node ever has damaged data.

mod damage;
mod fault;
mod membership;
mod nemesis;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fastrand::Rng;

use super::MIB;
use crate::Options;
use crate::check::compare_replicas;
use crate::rig::{Cluster, Site, UnderLoad};
use crate::workload::{Load, report};
pub use fault::Fault;
use nemesis::Nemesis;

/// Unless a number of faults is asked for, none begins after this long.
const SHORT_FORM: Duration = Duration::from_secs(14);

pub async fn run(site: &Site, size: u8, options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("  --seed {seed}");
    let mut rng = Rng::with_seed(seed ^ u64::from(size) << 56);
    let pause = Duration::from_millis(100);
    let load = Load { pause, max_value_bytes: 100, has_power_cuts: true, ..Load::default() };
    let disk_bytes = 256 * MIB + u64::from(options.faults.unwrap_or(0)) * MIB;
    let mut cluster = Cluster::start(site, size, disk_bytes, load).await?;

    let kinds = if options.kinds.is_empty() { Fault::value_variants() } else { &options.kinds };
    let (mut deck, mut counts) = (Vec::new(), BTreeMap::<Fault, u32>::new());
    let (start, mut slowest_recovery) = (Instant::now(), Duration::ZERO);
    let mut number = 0;
    while options.faults.map_or(start.elapsed() < SHORT_FORM, |faults| number < faults) {
        number += 1;
        // Every kind has its turn before any has another.
        if deck.is_empty() {
            deck = kinds.to_vec();
            rng.shuffle(&mut deck);
        }
        let fault = deck.pop().expect("there are kinds");
        let mut nemesis = Nemesis::new(&mut cluster, rng.fork());
        let began = start.elapsed();
        let recovery = nemesis.round(fault).await;
        let story = format!("fault {number}, at {} s: {}", began.as_secs(), nemesis.story());
        let recovery = recovery.context(story.clone())?;
        println!("  {story}");
        slowest_recovery = slowest_recovery.max(recovery);
        nemesis.struck.iter().for_each(|&fault| *counts.entry(fault).or_default() += 1);
    }
    let overlapping = counts.values().sum::<u32>() - number;
    let counts = Vec::from_iter(counts.iter().map(|(fault, count)| format!("{count} {fault}")));
    println!("  {number} faults, and {overlapping} more amid them: {}", counts.join(", "));
    println!("  the slowest recovery took {:.1} s", slowest_recovery.as_secs_f64());
    cluster.workload.print_worst_stalls();

    cluster.finish().await?;
    let replicas = cluster.stop_and_read_replicas().await?;
    let entries: usize = replicas.iter().map(|it| it.entries.len()).sum();
    println!("  compared {} replicas on disk, with {entries} entries", replicas.len());
    report(&compare_replicas(&replicas))
}
