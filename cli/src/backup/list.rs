//! `tidelog restore --list`: a backup's points, and the topics that each has.

use anyhow::Result;
use serde_json::json;

use super::stage::Stage;
use super::store::BackupStore;
use crate::exit;
use crate::report::{Printer, Table, human};

/// The most topics of one point that the table names. The JSON output names them all.
const MAX_NAMES: usize = 8;

/// Prints the points that have all of the `wanted` topics.
pub fn run(store: &BackupStore, wanted: &[String], printer: Printer) -> Result<()> {
    let scratch = std::env::temp_dir().join(format!("tidelog-points-{:016x}", fastrand::u64(..)));
    let (mut rows, mut table) = (Vec::new(), Table::with_header(&["TIME", "SIZE", "TOPICS"]));
    for point in &store.manifest.points {
        let topics = Stage::create(store, scratch.clone()).and_then(|it| it.topics_of(point));
        if let Err(error) = &topics {
            let time = human::exact_time(point.time);
            exit::note(format_args!("warning: cannot tell the topics of {time}: {error:#}"));
        }
        let topics = topics.ok().map(|all| Vec::from_iter(all.into_iter().map(|it| it.name)));
        if topics.as_ref().is_none_or(|names| wanted.iter().all(|name| names.contains(name))) {
            let (time, files, bytes) = (point.time, point.files.len(), point.bytes());
            let names = topics.as_deref().map_or("unknown".to_owned(), in_brief);
            table.row(&[&human::exact_time(time), &human::bytes(bytes), &names]);
            rows.push(json!({ "time": time, "files": files, "bytes": bytes, "topics": topics }));
        }
    }
    printer.print(rows, table)
}

fn in_brief(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMES) {
        Some((first, rest)) if !rest.is_empty() => format!("{},+{}", first.join(","), rest.len()),
        _ => names.join(","),
    }
}
