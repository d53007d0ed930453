//! `tidelog group seek`. It does not ask: it prints the old offsets, so it can be undone.

use anyhow::{Result, anyhow};
use serde_json::json;
use tidelog_client::{Admin, Error, ErrorKind, Move, Seek};

use crate::exit;
use crate::position::{Clock, Destination};
use crate::report::{Printer, Table, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group seek billing orders --to @-1h --dry-run
  tidelog group seek billing orders --to +1 -p 3 --force   # skip a record that crashes its members
  tidelog group seek audit orders --to end                 # a new group that ignores the past")]
pub struct Args {
    /// The group, which is made if it does not exist
    group: String,
    /// The topic
    topic: String,
    /// The next record to read: start, end, an offset, -N from the end, +N from the bookmark,
    /// @TIME or @-DURATION
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    to: Destination,
    /// Only these partitions, such as 0,1
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    partitions: Vec<u32>,
    /// The clock that an @ position goes by
    #[arg(long, value_name = "CLOCK", default_value = "event")]
    time: Clock,
    /// Print the move, and do not make it
    #[arg(long)]
    dry_run: bool,
    /// Move them even though the group has members, who then go on from the new position
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let Args { group, topic, dry_run, .. } = &args;
    let seek = match args.to {
        Destination::At(place) => Seek::to(place.on(args.time.position())),
        Destination::Forward(count) => Seek::by(count),
    };
    let seek = seek.partitions(args.partitions.iter().copied()).dry_run(*dry_run);
    let explain = |error: Error| match error.kind() {
        ErrorKind::GroupActive => anyhow!("{error}; stop them, or overrule them with --force"),
        _ => error.into(),
    };
    let moves = admin.seek_group(group, topic, seek.force(args.force)).await.map_err(explain)?;
    if *dry_run {
        exit::note("this is a dry run; no bookmark has moved");
    }
    let mut table = Table::with_header(&["TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"]);
    let mut rows = Vec::new();
    for Move { partition, old_offset, new_offset, .. } in moves {
        let (old, new) = (old_offset.map(|offset| offset.0), new_offset.0);
        table.row(&[topic, &partition, &optional(old), &new]);
        rows.push(
            json!({ "topic": topic, "partition": partition, "old_offset": old, "new_offset": new }),
        );
    }
    printer.print(json!({ "name": group, "dry_run": dry_run, "offsets": rows }), table)
}
