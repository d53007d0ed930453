//! The `tidelog` command: a folder for each noun, and a file for each verb.
//!
//! Data goes to standard output, and everything else to standard error. A command returns its
//! failure, and the `exit` module alone turns that into a message and an exit status.

mod acl;
mod backup;
mod bench;
mod cluster;
mod completions;
mod config;
mod confirm;
mod connection;
mod consume;
mod escape;
mod exit;
mod get;
mod group;
mod health;
mod input;
mod log;
mod noun;
mod pipe;
mod position;
mod produce;
mod queue;
mod report;
mod serve;
mod signals;
mod sink;
mod status;
mod token;
mod topic;
mod txn;
mod user;
mod window;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use connection::Connection;
use noun::Noun;

/// A log-structured message broker and its command line
#[derive(Parser)]
#[command(
    name = "tidelog",
    version,
    max_term_width = 100,
    args = Connection::leading_flags(),
    after_help = "\
Examples:
  tidelog serve
  tidelog topic create orders -p 6
  echo hello | tidelog produce orders
  tidelog consume orders -e
  tidelog -b broker.example.com:7470 topic list"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Succeed if the broker is serving
    Health(health::Args),
    /// Print the broker's version, free disk, partitions out of service and worst lag
    Status(status::Args),
    /// Inspect, drain, remove and balance the cluster's nodes
    Cluster(Noun<cluster::Verb>),
    /// Print or check the broker's settings
    #[command(subcommand)]
    Config(config::Verb),
    /// Make, change, inspect and delete topics
    Topic(Noun<topic::Verb>),
    /// Send records to a topic from a file or standard input
    Produce(produce::Args),
    /// Print the records of topics
    Consume(consume::Args),
    /// Print a key's latest value in a compacted topic
    Get(get::Args),
    /// Count and aggregate a topic's records in windows of time
    Window(Box<window::Args>),
    /// Inspect, move and delete consumer groups' bookmarks
    Group(Noun<group::Verb>),
    /// Make and inspect queues, and work on their records
    Queue(Noun<queue::Verb>),
    /// Inspect and abort transactions
    Txn(Noun<txn::Verb>),
    /// Make, change and delete users
    User(Noun<user::Verb>),
    /// Make and revoke tokens, which log in without a password
    Token(Noun<token::Verb>),
    /// Say what users may do
    Acl(Noun<acl::Verb>),
    /// Copy a running broker's data to a folder, as a new point beside the earlier ones
    Backup(backup::take::Args),
    /// List a backup's points, or verify one and make a data folder of it
    Restore(backup::restore::Args),
    /// Inspect, verify and repair a stopped broker's data folder
    Log(log::Args),
    /// Measure a broker's throughput and latency
    Bench(Noun<bench::Verb>),
    /// Print a shell's completion script
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut root = Cli::command();
    let matches = root.try_get_matches_from_mut(std::env::args_os());
    match matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches))) {
        Ok((cli, matches)) => exit::conclude(
            Connection::check_leading_flags(&root, &matches).and_then(|()| run(cli.command)),
        ),
        Err(error) => exit::unparsed(&error),
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Config(verb) => config::run(verb),
        Command::Log(args) => log::run(args),
        Command::Restore(args) => backup::restore::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Health(args) => with_runtime(health::run(args)),
        Command::Status(args) => with_runtime(status::run(args)),
        Command::Cluster(args) => with_runtime(cluster::run(args)),
        Command::Topic(args) => with_runtime(topic::run(args)),
        Command::Group(args) => with_runtime(group::run(args)),
        Command::Queue(args) => with_runtime(queue::run(args)),
        Command::Txn(args) => with_runtime(txn::run(args)),
        Command::User(args) => with_runtime(user::run(args)),
        Command::Token(args) => with_runtime(token::run(args)),
        Command::Acl(args) => with_runtime(acl::run(args)),
        Command::Backup(args) => with_runtime(backup::take::run(args)),
        Command::Produce(args) => with_runtime(produce::run(args)),
        Command::Consume(args) => with_runtime(consume::run(args)),
        Command::Get(args) => with_runtime(get::run(args)),
        Command::Window(args) => with_runtime(window::run(*args)),
        Command::Bench(args) => with_runtime(bench::run(args)),
    }
}

/// Runs a command on this thread while workers serve its connections, so the command may block.
fn with_runtime(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let outcome = runtime.block_on(command);
    // A thread that is stuck reading standard input must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
#[path = "../../tests/fuzz/seeded.rs"]
mod seeded;
#[cfg(test)]
mod tests;
