//! `tidelog restore --list`: a backup's points, and the topics that each has.

use anyhow::Result;
use serde::Serialize;

use super::stage::Stage;
use super::store::BackupStore;
use crate::exit;
use crate::report::{Listing, Printer, human};

/// The most topics of one point that the table names. The JSON output names them all.
const MAX_NAMES: usize = 8;

#[derive(Serialize)]
struct Row {
    time: i64,
    files: u64,
    bytes: u64,
    /// `None` if the point's catalog cannot be read.
    topics: Option<Vec<String>>,
}

/// Prints the points that have all of the `wanted` topics.
pub fn run(store: &BackupStore, wanted: &[String], printer: Printer) -> Result<()> {
    let scratch = std::env::temp_dir().join(format!("tidelog-points-{:016x}", fastrand::u64(..)));
    let mut rows = Vec::new();
    for point in store.manifest.points() {
        let topics = Stage::create(store, scratch.clone()).and_then(|it| it.topics_of(point));
        if let Err(error) = &topics {
            let time = human::exact_time(point.time);
            exit::note(format_args!("warning: cannot tell the topics of {time}: {error:#}"));
        }
        let topics = topics.ok().map(|all| Vec::from_iter(all.into_iter().map(|it| it.name)));
        if topics.as_ref().is_none_or(|names| wanted.iter().all(|name| names.contains(name))) {
            let files = point.files.len() as u64;
            rows.push(Row { time: point.time, files, bytes: point.bytes(), topics });
        }
    }
    printer.print(&Listing::new(rows, ["TIME", "SIZE", "TOPICS"], |row| {
        let topics = row.topics.as_deref().map_or("unknown".to_owned(), in_brief);
        [human::exact_time(row.time), human::bytes(row.bytes), topics]
    }))
}

fn in_brief(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMES) {
        Some((first, rest)) if !rest.is_empty() => format!("{},+{}", first.join(","), rest.len()),
        _ => names.join(","),
    }
}
