//! `tidelog restore`. It copies a point into a scratch folder inside the new data folder, verifies
//! the copy there, and moves it into place only if nothing is damaged.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tidelog_broker::offline::{PausedTopic, TopicName};

use super::manifest::{Manifest, Point};
use super::stage::{Stage, Staged};
use super::store::BackupStore;
use super::{folder, list};
use crate::position::Place;
use crate::report::{Printer, Table, human};

const STAGE: &str = "restoring.tmp";
const LOCK: &str = "lock";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog restore --from /backups/tidelog --data-dir /var/lib/tidelog
  tidelog restore --from /backups/tidelog --list
  tidelog restore --from /backups/tidelog --data-dir /tmp/rescue --topic orders --at 2026-01-05T10:00:00Z
  tidelog restore --from /backups/tidelog --data-dir /tmp/trial --dry-run")]
pub struct Args {
    /// The backup's folder, which is not changed
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// The data folder to make. It must be new or empty
    #[arg(long, value_name = "DIR", env = "TIDELOG_DATA_DIR", required_unless_present = "list")]
    data_dir: Option<PathBuf>,
    /// Take the latest point at or before this time, such as 2026-01-05T10:00:00Z or -2d
    /// [default: the latest that has the topics]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_time)]
    at: Option<i64>,
    /// Restore only this topic, with its bookmarks and the users. It may be repeated
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    /// Print the backup's points and their topics, and restore nothing
    #[arg(long, conflicts_with_all = ["at", "dry_run"])]
    list: bool,
    /// Copy and verify everything, and then delete the copy
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    printer: Printer,
}

fn parse_time(text: &str) -> Result<i64, String> {
    match format!("@{}", text.trim_start_matches('@')).parse() {
        Ok(Place::Time(time)) => Ok(time.0),
        _ => {
            Err("a time is such as 2026-01-05T10:00:00Z, 2026-01-05 for its midnight in UTC, -2d \
                  for two days ago, or epoch milliseconds"
                .to_owned())
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let store = BackupStore::for_reading(&args.from)?;
    let Some(data_dir) = args.data_dir.as_deref().filter(|_| !args.list) else {
        return list::run(&store, &args.topics, args.printer);
    };
    let was_there = data_dir.exists();
    folder::check_unused(data_dir, &[STAGE, LOCK])?;
    folder::create(data_dir)?;
    let _lock = folder::lock(&data_dir.join(LOCK))?;
    let outcome = restore(&store, data_dir, &args);
    if args.dry_run || outcome.is_err() {
        let _ = fs::remove_file(data_dir.join(LOCK));
        let _ = (!was_there).then(|| fs::remove_dir(data_dir));
    }
    print(outcome?, &args)
}

fn restore(store: &BackupStore, data_dir: &Path, args: &Args) -> Result<Staged> {
    // An earlier restore may have been cut short.
    let _ = fs::remove_dir_all(data_dir.join(STAGE));
    let stage = Stage::create(store, data_dir.join(STAGE))?;
    let (point, left_out) = choose_point(&store.manifest, &stage, args)?;
    let staged = stage.fill(point, &left_out).with_context(|| {
        format!("nothing was restored from the point of {}", human::exact_time(point.time))
    })?;
    if !args.dry_run {
        stage.move_into(data_dir)?;
    }
    Ok(staged)
}

/// Returns the point to restore, and those of its topics that were not asked for.
fn choose_point<'a>(
    manifest: &'a Manifest,
    stage: &Stage,
    Args { at, topics: wanted, .. }: &Args,
) -> Result<(&'a Point, Vec<TopicName>)> {
    let candidates = match at {
        Some(time) => std::slice::from_ref(manifest.point_at(*time)?),
        None => &manifest.points,
    };
    for point in candidates.iter().rev() {
        if wanted.is_empty() {
            return Ok((point, Vec::new()));
        }
        let mut topics = stage.topics_of(point).with_context(|| {
            format!("cannot read the point of {}", human::exact_time(point.time))
        })?;
        if wanted.iter().all(|name| topics.iter().any(|topic| topic.name == *name)) {
            topics.retain(|topic| !wanted.contains(&topic.name));
            return Ok((point, topics));
        }
    }
    let names = human::names("topic", wanted);
    let problem = match candidates {
        [point] => format!("the point of {} does not have", human::exact_time(point.time)),
        _ => "no point of the backup has".to_owned(),
    };
    bail!("{problem} the {names}; see `tidelog restore --list`")
}

fn print(Staged { time, files, bytes, paused }: Staged, args: &Args) -> Result<()> {
    let (size, count) = (human::bytes(bytes), human::count(files, "file"));
    let verb = if args.dry_run { "verified" } else { "verified and restored" };
    let mut text = format!("{verb} {size} in {count}, as of {}\n", human::exact_time(time));
    let mut table = Table::with_header(&["TOPIC", "RECORDS", "TOMBSTONES"]);
    let (mut expiring, mut commands) = (Vec::new(), String::new());
    for PausedTopic { topic, records, tombstones, .. } in &paused {
        table.row(&[topic, records, &human::yes_or_no(*tombstones)]);
        expiring.push(json!({ "topic": topic, "records": records, "tombstones": tombstones }));
        commands += &format!("  tidelog topic alter {topic} -c retention.paused=false\n");
    }
    if !paused.is_empty() {
        let state = if args.dry_run { "would be" } else { "is" };
        text += &format!(
            "\nExpiry {state} paused on these topics, which would otherwise lose this much at once:\n\n\
             {table}\n\
             They grow without limit while it is paused. Once you have read what you need, or have \
             lengthened\ntheir TTLs, resume it with:\n\n{commands}"
        );
    }
    let json = json!({
        "time": time, "files": files, "bytes": bytes, "dry_run": args.dry_run, "expiring": expiring,
    });
    args.printer.print(json, text)
}
