//! The `tidelog` command: a folder for each noun, and a file for each verb.
//!
//! Data goes to standard output, and everything else to standard error. A command returns its
//! failure, and [`exit`] alone turns that into a message and an exit status.

mod bench;
mod config;
mod connection;
mod escape;
mod exit;
mod input;
mod produce;
mod record_json;
mod serve;
mod time;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A log-structured message broker and its command line
#[derive(Parser)]
#[command(
    name = "tidelog",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  tidelog serve
  tidelog topic create orders -p 6
  echo hello | tidelog produce orders
  tidelog consume orders -e"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Print or check the broker's settings
    Config(config::Args),
    /// Send records to a topic from a file or standard input
    Produce(produce::Args),
    /// Measure a broker's throughput and latency
    Bench(bench::Args),
}

fn main() -> ExitCode {
    exit::conclude(match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Config(args) => config::run(args),
        Command::Produce(args) => on_all_cores(produce::run(args)),
        Command::Bench(args) => on_all_cores(bench::run(args)),
    })
}

/// Runs a command on this thread while workers serve its connections, so the command may block.
fn on_all_cores(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let outcome = runtime.block_on(command);
    // A thread that is stuck reading standard input must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
