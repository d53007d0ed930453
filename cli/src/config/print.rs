//! `tidelog config print`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::Value;

use super::sources::Sources;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog config print --set topic.retention.ms=1d > tidelog.toml
  tidelog config print --config tidelog.toml --json")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,

    /// Print one JSON object: each setting's name, and its value as a string
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.sources.load_and_warn()?;
    if args.json {
        let object: Value = settings.list().into_iter().map(|it| (it.key, it.value)).collect();
        writeln!(io::stdout(), "{object}")?;
    } else {
        write!(io::stdout(), "{}", settings.to_toml())?;
    }
    Ok(())
}
