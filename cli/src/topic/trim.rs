//! `tidelog topic trim`.

use anyhow::{Context, Result};
use serde_json::json;
use tidelog_client::{Admin, Trim, Trimmed};

use crate::confirm::Confirm;
use crate::exit;
use crate::position::{Clock, Place};
use crate::report::{Printer, Table, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic trim orders --before @-7d --dry-run
  tidelog topic trim orders -p 0 --before 1000
  tidelog topic trim orders --before end --yes")]
pub struct Args {
    /// The topic
    name: String,
    /// The first record to keep: an offset, -N from the end, @TIME, @-DURATION, or end
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    before: Place,
    /// Only these partitions, such as 0,1
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    partitions: Vec<u32>,
    /// The clock that an @ position goes by
    #[arg(long, value_name = "CLOCK", default_value = "append")]
    time: Clock,
    /// Print what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let name = &args.name;
    let trim = Trim::before(args.before.on(args.time.position())).partitions(args.partitions);
    let preview = args.dry_run || !args.confirm.is_given();
    let mut trimmed = admin.trim_topic(name, trim.dry_run(preview)).await?;
    let records = |trimmed: &[Trimmed]| human::count(total(trimmed), "record");
    if preview && !args.dry_run {
        if total(&trimmed) > 0 {
            args.confirm.ask(&format!("delete {} from topic {name:?}", records(&trimmed)))?;
        }
        carry_out(admin, name, &mut trimmed).await?;
    }
    let verb = if args.dry_run { "a real run would delete" } else { "deleted" };
    exit::note(format_args!("{verb} {} from topic {name:?}", records(&trimmed)));
    let mut table = Table::with_header(&["PARTITION", "OLD-START", "NEW-START", "RECORDS"]);
    let mut rows = Vec::new();
    for Trimmed { partition, old_start_offset: old, start_offset: new, records, .. } in &trimmed {
        table.row(&[partition, &old.0, &new.0, records]);
        rows.push(json!({
            "partition": partition, "old_start_offset": old.0, "start_offset": new.0, "records": records
        }));
    }
    let (dry_run, records) = (args.dry_run, total(&trimmed));
    let json = json!({ "name": name, "dry_run": dry_run, "records": records, "partitions": rows });
    printer.print(json, table)
}

/// Trims to exactly the offsets that the user agreed to, because `end` may have moved in the
/// meantime.
async fn carry_out(admin: &Admin, name: &str, plan: &mut [Trimmed]) -> Result<()> {
    for step in plan.iter_mut().filter(|step| step.start_offset > step.old_start_offset) {
        let trim = Trim::before(step.start_offset).partitions([step.partition]);
        let done = admin.trim_topic(name, trim).await.with_context(|| {
            format!("stopped at partition {}, and any before it are trimmed", step.partition)
        })?;
        step.records = total(&done);
    }
    Ok(())
}

fn total(trimmed: &[Trimmed]) -> u64 {
    trimmed.iter().map(|partition| partition.records).sum()
}
