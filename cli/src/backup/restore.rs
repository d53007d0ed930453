//! `tidelog restore`. It copies a point into a scratch folder inside the new data folder, verifies
//! the copy there, and moves it into place only if nothing is damaged.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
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

#[derive(Serialize)]
struct Restored {
    time: i64,
    files: u64,
    bytes: u64,
    dry_run: bool,
    /// The topics whose expiry is paused, with what resuming it would remove.
    expiring: Vec<Expiring>,
}

#[derive(Serialize)]
struct Expiring {
    topic: String,
    records: u64,
    tombstones: bool,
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
    args.printer.print(&outcome?)
}

fn restore(store: &BackupStore, data_dir: &Path, args: &Args) -> Result<Restored> {
    // An earlier restore may have been cut short.
    let _ = fs::remove_dir_all(data_dir.join(STAGE));
    let stage = Stage::create(store, data_dir.join(STAGE))?;
    let (point, left_out) = choose_point(&store.manifest, &stage, args)?;
    let Staged { files, bytes, paused } = stage.fill(point, &left_out).with_context(|| {
        format!("nothing was restored from the point of {}", human::exact_time(point.time))
    })?;
    if !args.dry_run {
        stage.move_into(data_dir)?;
    }
    let expiring = paused
        .into_iter()
        .map(|PausedTopic { topic, records, tombstones, .. }| Expiring {
            topic,
            records,
            tombstones,
        })
        .collect();
    Ok(Restored { time: point.time, files, bytes, dry_run: args.dry_run, expiring })
}

/// Returns the point to restore, and those of its topics that were not asked for.
fn choose_point<'a>(
    manifest: &'a Manifest,
    stage: &Stage,
    Args { at, topics: wanted, .. }: &Args,
) -> Result<(&'a Point, Vec<TopicName>)> {
    let candidates = match at {
        Some(time) => std::slice::from_ref(manifest.point_at(*time)?),
        None => manifest.points(),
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
    let names = human::names("topic", &Vec::from_iter(wanted.iter().map(String::as_str)));
    let problem = match candidates {
        [point] => format!("the point of {} does not have", human::exact_time(point.time)),
        _ => "no point of the backup has".to_owned(),
    };
    bail!("{problem} the {names}; see `tidelog restore --list`")
}

impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, files) = (human::bytes(self.bytes), human::count(self.files, "file"));
        let verb = if self.dry_run { "verified" } else { "verified and restored" };
        writeln!(f, "{verb} {bytes} in {files}, as of {}", human::exact_time(self.time))?;
        if self.expiring.is_empty() {
            return Ok(());
        }
        let mut table = Table::with_header(&["TOPIC", "RECORDS", "TOMBSTONES"]);
        for Expiring { topic, records, tombstones } in &self.expiring {
            table.row(&[topic, records, &if *tombstones { "yes" } else { "no" }]);
        }
        let state = if self.dry_run { "would be" } else { "is" };
        writeln!(
            f,
            "\nExpiry {state} paused on these topics, which would otherwise lose this much at once:\n\n{table}"
        )?;
        writeln!(
            f,
            "They grow without limit while it is paused. Once you have read what you need, or have \
             lengthened\ntheir TTLs, resume it with:\n"
        )?;
        self.expiring.iter().try_for_each(|Expiring { topic, .. }| {
            writeln!(f, "  tidelog topic alter {topic} -c retention.paused=false")
        })
    }
}
