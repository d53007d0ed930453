//! `tidelog config check`. It opens neither the data folder nor a port, so it is safe beside a
//! running broker.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;

use super::sources::Sources;
use crate::exit;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  tidelog config check --config /etc/tidelog/tidelog.toml")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,

    /// Print {"valid":true} on success
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    tidelog_server::Server::check(&args.sources.load_and_warn()?)?;
    if args.json {
        writeln!(io::stdout(), "{}", json!({ "valid": true }))?;
    } else {
        exit::note("the settings are valid");
    }
    Ok(())
}
