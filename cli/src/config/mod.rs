//! `tidelog config`: the settings that `serve` would run with, without starting anything.

mod check;
mod print;
mod sources;

use anyhow::Result;
use tidelog_config::Settings;

pub use self::sources::Sources;
use crate::exit;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog config print > tidelog.toml
  tidelog config check --config tidelog.toml")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print every setting as TOML, after the file, the environment and the flags
    Print(print::Args),
    /// Check the settings without starting a broker
    Check(check::Args),
}

pub fn run(args: Args) -> Result<()> {
    match args.verb {
        Verb::Print(args) => print::run(args),
        Verb::Check(args) => check::run(args),
    }
}

fn load_and_warn(sources: &Sources) -> Result<Settings> {
    let (settings, warnings) = sources.load()?;
    for warning in warnings {
        exit::note(format_args!("warning: {warning}"));
    }
    Ok(settings)
}
