//! `tidelog topic delete`. If one topic cannot be deleted, the others still are.

use anyhow::Result;
use serde_json::json;
use tidelog_client::{Admin, TopicDescription};

use crate::confirm::Confirm;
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

pub async fn run(mut args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    args.names.sort();
    args.names.dedup();
    let mut failures = Failures::default();
    let mut found = Vec::new();
    for name in &args.names {
        found.extend(failures.check(admin.describe_topic(name).await));
    }
    if !found.is_empty() && failures.check(args.confirm.ask(&effect(&found))).is_none() {
        return failures.finish();
    }
    let (mut rows, mut text) = (Vec::new(), String::new());
    for it in &found {
        let (name, records) = (&it.topic.name, records_in(it));
        if failures.check(admin.delete_topic(name).await).is_some() {
            text += &format!("deleted topic {name:?}, with {}\n", human::count(records, "record"));
            rows.push(json!({ "name": name, "records": records }));
        }
    }
    printer.print(rows, text)?;
    failures.finish()
}

/// Counts the records behind an open transaction too, which a partition's `records` leaves out.
fn records_in(topic: &TopicDescription) -> u64 {
    topic.partitions.iter().map(|it| it.records + it.end_offset.since(it.stable_offset)).sum()
}

fn effect(topics: &[TopicDescription]) -> String {
    let names: Vec<_> = topics.iter().map(|it| &it.topic.name).collect();
    let records = human::count(topics.iter().map(records_in).sum::<u64>(), "record");
    let partitions = topics.iter().flat_map(|it| &it.partitions);
    let more = match partitions.filter(|it| it.error.is_some()).count() as u64 {
        0 => String::new(),
        count => format!(" and those of {} out of service", human::count(count, "partition")),
    };
    format!("delete {}, with {records}{more}", human::names("topic", &names))
}
