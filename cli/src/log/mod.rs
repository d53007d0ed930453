//! `tidelog log`: inspects, verifies and repairs a data folder. These commands work directly on the
//! files, so the broker must be stopped.

mod findings;
mod inspect;
mod repair;
mod verify;

use std::path::PathBuf;

use anyhow::{Context, Result};
use tidelog_broker::CLUSTER_FILE;
use tidelog_broker::offline::Folder;
use tidelog_server::StoppedNode;

use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog log verify --data-dir /var/lib/tidelog
  tidelog log inspect --data-dir /var/lib/tidelog orders -p 0")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,

    /// The data folder
    #[arg(long, global = true, value_name = "DIR", env = "TIDELOG_DATA_DIR")]
    #[arg(default_value = "./tidelog-data")]
    data_dir: PathBuf,

    #[command(flatten)]
    printer: Printer,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the logs, or one topic's segments or entries
    Inspect(inspect::Args),
    /// Read every byte, and say what is damaged and what a repair would lose
    #[command(after_help = "\
Examples:
  tidelog log verify --data-dir /var/lib/tidelog
  tidelog log verify --json | jq .damage")]
    Verify,
    /// Set damaged bytes aside, and make every log usable again
    #[command(after_help = "\
Examples:
  tidelog log repair --data-dir /var/lib/tidelog
  tidelog log repair --json | jq '.damage[].lost'")]
    Repair,
}

pub fn run(Args { verb, data_dir, printer }: Args) -> Result<()> {
    let mut folder = Folder::open(&data_dir)?;
    let unreadable = || format!("cannot read {:?}", data_dir.join(CLUSTER_FILE));
    if let Some(node) = StoppedNode::read(&data_dir).with_context(unreadable)? {
        folder.belongs_to(&node.metadata, node.id);
    }
    match verb {
        Verb::Inspect(args) => inspect::run(args, &folder, printer),
        Verb::Verify => verify::run(&folder, &data_dir, printer),
        Verb::Repair => repair::run(folder, printer),
    }
}
