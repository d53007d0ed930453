//! `tidelog topic delete`. A topic that cannot be deleted does not save the others.

use std::fmt;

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
    let (mut doomed, mut uncounted) = (Vec::new(), 0_u64);
    for name in &args.names {
        if let Some(found) = failures.check(admin.describe_topic(name).await) {
            uncounted +=
                found.partitions.iter().filter(|state| state.error.is_some()).count() as u64;
            // What lies behind an open transaction is not counted, but is lost too.
            let records = found
                .partitions
                .iter()
                .map(|it| it.records + it.end_offset.since(it.stable_offset));
            doomed.push(Topic { name, records: records.sum() });
        }
    }
    if !doomed.is_empty() && failures.check(args.confirm.ask(&effect(&doomed, uncounted))).is_none()
    {
        return failures.finish();
    }
    let mut deleted = Vec::new();
    for topic in doomed {
        deleted.extend(failures.check(admin.delete_topic(topic.name).await).map(|()| topic));
    }
    printer.print(&Deleted(deleted))?;
    failures.finish()
}

fn effect(doomed: &[Topic], uncounted: u64) -> String {
    let names: Vec<_> = doomed.iter().map(|topic| topic.name).collect();
    let records = human::count(doomed.iter().map(|topic| topic.records).sum::<u64>(), "record");
    let more = match uncounted {
        0 => String::new(),
        count => format!(" and those of {} out of service", human::count(count, "partition")),
    };
    format!("delete {}, with {records}{more}", human::names("topic", &names))
}

#[derive(Serialize)]
struct Deleted<'a>(Vec<Topic<'a>>);

#[derive(Serialize)]
struct Topic<'a> {
    name: &'a str,
    records: u64,
}

impl fmt::Display for Deleted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Topic { name, records }| {
            writeln!(f, "deleted topic {name:?}, with {}", human::count(*records, "record"))
        })
    }
}
