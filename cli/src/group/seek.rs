//! `tidelog group seek`. It does not ask: it prints the old offsets, so it can be undone.

use std::fmt;

use anyhow::{Result, anyhow};
use serde::Serialize;
use tidelog_client::{ErrorKind, Move, Seek};

use crate::connection::Connection;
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

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let Args { group, topic, dry_run, .. } = &args;
    let seek = match args.to {
        Destination::At(place) => Seek::to(place.on(args.time.position())),
        Destination::Forward(count) => Seek::by(count),
    };
    let seek = seek.partitions(args.partitions.iter().copied()).dry_run(*dry_run);
    let admin = connection.connect().await?.admin();
    let moves =
        admin.seek_group(group, topic, seek.force(args.force)).await.map_err(
            |error| match error.kind() {
                ErrorKind::GroupActive => {
                    anyhow!("{error}; stop them, or overrule them with --force")
                }
                _ => error.into(),
            },
        )?;
    if *dry_run {
        exit::note("this is a dry run; no bookmark has moved");
    }
    let row = |moved: Move| Row {
        topic,
        partition: moved.partition,
        old_offset: moved.old_offset.map(|offset| offset.0),
        new_offset: moved.new_offset.0,
    };
    let offsets = moves.into_iter().map(row).collect();
    printer.print(&Moves { name: group, dry_run: *dry_run, offsets })
}

#[derive(Serialize)]
struct Moves<'a> {
    name: &'a str,
    dry_run: bool,
    offsets: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    topic: &'a str,
    partition: u32,
    old_offset: Option<u64>,
    new_offset: u64,
}

impl fmt::Display for Moves<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::with_header(&["TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"]);
        for row in &self.offsets {
            table.row(&[&row.topic, &row.partition, &optional(row.old_offset), &row.new_offset]);
        }
        table.fmt(f)
    }
}
