//! `tidelog topic delete`. If one topic cannot be deleted, the others still are.

use anyhow::Result;
use serde::Serialize;

use crate::confirm::Confirm;
use crate::connection::Connection;
use crate::exit::Failures;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic delete orders
  tidelog topic delete scratch-1 scratch-2 --yes")]
pub struct Args {
    /// The topics
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(mut args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    args.names.sort();
    args.names.dedup();
    let admin = connection.connect().await?.admin();
    let mut failures = Failures::default();
    let (mut to_delete, mut uncounted) = (Vec::new(), 0_u64);
    for name in &args.names {
        if let Some(found) = failures.check(admin.describe_topic(name).await) {
            uncounted +=
                found.partitions.iter().filter(|state| state.error.is_some()).count() as u64;
            // `records` leaves out those behind an open transaction, which are deleted too.
            let records = found
                .partitions
                .iter()
                .map(|it| it.records + it.end_offset.since(it.stable_offset));
            to_delete.push(Topic { name, records: records.sum() });
        }
    }
    if !to_delete.is_empty()
        && failures.check(args.confirm.ask(&effect(&to_delete, uncounted))).is_none()
    {
        return failures.finish();
    }
    let mut deleted = Vec::new();
    for topic in to_delete {
        deleted.extend(failures.check(admin.delete_topic(topic.name).await).map(|()| topic));
    }
    let lines = deleted.iter().map(|Topic { name, records }| {
        format!("deleted topic {name:?}, with {}\n", human::count(*records, "record"))
    });
    printer.print_either(&deleted, lines.collect::<String>())?;
    failures.finish()
}

fn effect(to_delete: &[Topic], uncounted: u64) -> String {
    let names: Vec<_> = to_delete.iter().map(|topic| topic.name).collect();
    let records = human::count(to_delete.iter().map(|topic| topic.records).sum::<u64>(), "record");
    let more = match uncounted {
        0 => String::new(),
        count => format!(" and those of {} out of service", human::count(count, "partition")),
    };
    format!("delete {}, with {records}{more}", human::names("topic", &names))
}

#[derive(Serialize)]
struct Topic<'a> {
    name: &'a str,
    records: u64,
}
