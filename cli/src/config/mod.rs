//! `tidelog config`: the settings that `serve` would run with, without starting anything.

mod check;
mod print;
mod sources;

use anyhow::Result;

pub use self::sources::Sources;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog config print > tidelog.toml
  tidelog config check --config tidelog.toml")]
pub enum Verb {
    /// Print every setting as TOML, after the file, the environment and the flags
    Print(print::Args),
    /// Check the settings without starting a broker
    Check(check::Args),
}

pub fn run(verb: Verb) -> Result<()> {
    match verb {
        Verb::Print(args) => print::run(args),
        Verb::Check(args) => check::run(args),
    }
}
