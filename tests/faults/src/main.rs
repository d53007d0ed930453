//! Real faults against the real binary. `tests/faults/run` builds this and runs it as root.
//!
//! A [`scenario`] does harm to a [`rig`], while a [`workload`] on both wires records a [`history`].
//! At the end, [`check`] holds that history against what the log contains.

mod check;
mod history;
mod rig;
mod scenario;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use rig::Site;
use scenario::{Fault, Scenario};

/// Puts the broker through real faults, under load on both wires, and checks that nothing is lost,
/// doubled, reordered or wrongly read. The defaults are the short forms.
#[derive(Parser)]
#[command(bin_name = "tests/faults/run")]
struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// How often power, kill and network strike, and how many backups are taken
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    cuts: u32,
    /// How many faults strike each cluster [default: as many as begin in 14 seconds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    faults: Option<u32>,
    /// Only these kinds of fault strike a cluster [default: all]
    #[arg(long, value_name = "KIND,KIND", value_delimiter = ',')]
    kinds: Vec<Fault>,
    /// Chooses a cluster's faults, their victims and their lengths [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Overload with 5,000 half requests and 200 stuck consumers for a minute, and not with a fifth
    /// of them for 10 seconds
    #[arg(long)]
    full: bool,
    /// How long the soak lasts. From 6 minutes on, its last third may exceed its middle one by only
    /// 10%, or by 2 MiB of memory, 8 descriptors and 1 MiB of disk [default: half a minute]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..100_000))]
    minutes: Option<u64>,
    #[arg(long, hide = true)]
    binary: PathBuf,
    #[arg(long, hide = true)]
    kafka_clients: PathBuf,
    #[arg(long, hide = true)]
    clock_library: PathBuf,
    #[arg(long, hide = true)]
    scratch: PathBuf,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    // Whatever a scenario has set up is undone when its future is dropped.
    tokio::select! {
        status = run_all(&options) => status,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    }
}

async fn run_all(options: &Options) -> Result<ExitCode> {
    let chosen = &options.scenarios[..];
    let mut status = ExitCode::SUCCESS;
    for scenario in if chosen.is_empty() { Scenario::value_variants() } else { chosen } {
        let name = scenario.to_possible_value().context("a scenario has no name")?;
        let name = name.get_name();
        let folder = TempDir::with_prefix_in(format!("{name}-"), &options.scratch)?;
        let site = Site {
            folder: folder.path().to_owned(),
            binary: options.binary.clone(),
            kafka_clients: options.kafka_clients.clone(),
            clock_library: options.clock_library.clone(),
        };
        println!("{name}");
        let start = Instant::now();
        match scenario.run(&site, options).await {
            Ok(()) => println!("  passed in {:.0?}", start.elapsed()),
            Err(error) => {
                println!("  FAILED: {error:#}");
                println!("  the logs and the history are in {}", folder.keep().display());
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
