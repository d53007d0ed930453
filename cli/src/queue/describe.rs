//! `tidelog queue describe`, whose output `create` and `alter` share.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Admin, QueueDescription};
use tidelog_config::units::format_duration;

use crate::exit;
use crate::report::{Printer, Table, human, millis, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog queue describe mailer
  tidelog queue describe mailer --json | jq .waiting")]
pub struct Args {
    /// The queue
    name: String,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    print(&admin.describe_queue(&args.name).await?, printer)
}

pub fn to_json(queue: &QueueDescription) -> Value {
    json!({
        "name": queue.name,
        "topic": queue.topic,
        "lease_ms": millis(queue.lease),
        "attempts": queue.attempts,
        "backoff_ms": millis(queue.backoff),
        "order": queue.is_ordered_by_key.then_some("key"),
        "filter": queue.filter,
        "waiting": queue.waiting,
        "delayed": queue.delayed,
        "in_flight": queue.in_flight,
        "dead": queue.dead,
        "expired": queue.expired,
        "oldest_age_ms": millis(queue.oldest_age),
        "error": queue.error.as_ref().map(ToString::to_string),
    })
}

pub fn warn_of_error(queue: &QueueDescription) {
    if let Some(error) = &queue.error {
        exit::note(format_args!("warning: queue {:?}: {error}", queue.name));
    }
}

pub fn print(queue: &QueueDescription, printer: Printer) -> Result<()> {
    warn_of_error(queue);
    let mut table = Table::default();
    table
        .row(&[&"name", &queue.name])
        .row(&[&"topic", &queue.topic])
        .row(&[&"dead letters in", &format!("dlq.{}", queue.name)])
        .row(&[&"lease", &format_duration(queue.lease)])
        .row(&[&"attempts", &queue.attempts])
        .row(&[&"backoff", &format_duration(queue.backoff)])
        .row(&[&"order", &optional(queue.is_ordered_by_key.then_some("key"))])
        .row(&[&"filter", &optional(Some(&queue.filter).filter(|it| !it.is_empty()))])
        .row(&[&"waiting", &queue.waiting])
        .row(&[
            &"oldest",
            &optional((queue.waiting > 0).then(|| human::duration(queue.oldest_age))),
        ])
        .row(&[&"delayed", &queue.delayed])
        .row(&[&"in flight", &queue.in_flight])
        .row(&[&"dead", &queue.dead])
        .row(&[&"expired", &queue.expired]);
    printer.print(to_json(queue), table)
}
