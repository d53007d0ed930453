//! `tidelog group describe`. A partition that is out of service has no figures, which is a
//! partial failure: the rest is printed, and the status is 1.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{GroupDescription, Progress};

use crate::connection::Connection;
use crate::exit::Failures;
use crate::report::{self, Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group describe billing
  tidelog group describe billing --json | jq .lag")]
pub struct Args {
    /// The group
    group: String,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let GroupDescription { name, progress, .. } =
        connection.connect().await?.admin().describe_group(&args.group).await?;
    printer.print(&Description {
        name,
        // A group is a set of bookmarks, which readers use without joining.
        state: "empty",
        members: [],
        lag: progress.iter().map(|progress| progress.lag).sum(),
        offsets: progress.iter().map(Row::from).collect(),
    })?;
    progress.into_iter().filter_map(|progress| progress.error).collect::<Failures>().finish()
}

#[derive(Serialize)]
struct Description<'a> {
    name: String,
    state: &'static str,
    members: [(); 0],
    lag: u64,
    offsets: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    topic: &'a str,
    partition: u32,
    committed: u64,
    commit_time: i64,
    metadata: &'a str,
    start_offset: Option<u64>,
    end_offset: Option<u64>,
    lag: Option<u64>,
    lag_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl<'a> From<&'a Progress> for Row<'a> {
    fn from(progress: &'a Progress) -> Row<'a> {
        let Progress { bookmark, error, .. } = progress;
        let known = |figure| error.is_none().then_some(figure);
        Row {
            topic: &bookmark.topic,
            partition: bookmark.partition,
            committed: bookmark.offset.0,
            commit_time: bookmark.commit_time.0,
            metadata: &bookmark.metadata,
            start_offset: known(progress.start_offset.0),
            end_offset: known(progress.end_offset.0),
            lag: known(progress.lag),
            lag_ms: known(report::millis(progress.lag_time)),
            error: error.as_ref().map(ToString::to_string),
        }
    }
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut group = Table::default();
        group.row(&[&"Group", &self.name]).row(&[&"State", &self.state]).row(&[&"Lag", &self.lag]);
        let mut offsets =
            Table::with_header(&["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAG-TIME"]);
        for row in &self.offsets {
            let [end, lag] = [row.end_offset, row.lag].map(optional);
            let time = optional(row.lag_ms.map(Duration::from_millis).map(human::duration));
            offsets.row(&[&row.topic, &row.partition, &row.committed, &end, &lag, &time]);
        }
        write!(f, "{group}\n{offsets}")
    }
}
