//! `tidelog topic describe`. A partition that is out of service has no figures, which is a
//! partial failure: the rest is printed, and the status is 1.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{PartitionState, TopicDescription};

use super::summary::Summary;
use crate::connection::Connection;
use crate::exit::Failures;
use crate::report::{Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic describe orders
  tidelog topic describe orders --json | jq .records")]
pub struct Args {
    /// The topic
    name: String,
}

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let TopicDescription { topic, partitions, .. } =
        connection.connect().await?.admin().describe_topic(&args.name).await?;
    printer.print(&Description {
        topic: topic.into(),
        records: partitions.iter().map(|state| state.records).sum(),
        bytes: partitions.iter().map(|state| state.bytes).sum(),
        partitions: partitions.iter().map(Partition::from).collect(),
    })?;
    partitions.into_iter().filter_map(|state| state.error).collect::<Failures>().finish()
}

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    topic: Summary,
    records: u64,
    bytes: u64,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: u32,
    start_offset: Option<u64>,
    end_offset: Option<u64>,
    stable_offset: Option<u64>,
    held_by: Option<String>,
    records: Option<u64>,
    bytes: Option<u64>,
    segments: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl From<&PartitionState> for Partition {
    fn from(state: &PartitionState) -> Partition {
        let known = |figure| state.error.is_none().then_some(figure);
        Partition {
            partition: state.partition,
            start_offset: known(state.start_offset.0),
            end_offset: known(state.end_offset.0),
            stable_offset: known(state.stable_offset.0),
            held_by: state.held_by.clone(),
            records: known(state.records),
            bytes: known(state.bytes),
            segments: known(state.segments),
            error: state.error.as_ref().map(ToString::to_string),
        }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::with_header(&["PARTITION", "START", "END", "RECORDS", "SIZE"]);
        for row in &self.partitions {
            let [start, end, records] =
                [row.start_offset, row.end_offset, row.records].map(optional);
            table.row(&[
                &row.partition,
                &start,
                &end,
                &records,
                &optional(row.bytes.map(human::bytes)),
            ]);
        }
        if self.partitions.len() > 1 {
            table.row(&[&"total", &"", &"", &self.records, &human::bytes(self.bytes)]);
        }
        write!(f, "{}\n{table}", self.topic)?;
        let mut held =
            self.partitions.iter().filter(|it| it.stable_offset < it.end_offset).peekable();
        if held.peek().is_some() {
            let mut table = Table::with_header(&["PARTITION", "READABLE-TO", "HELD-BY-TXN"]);
            for it in held {
                table.row(&[
                    &it.partition,
                    &optional(it.stable_offset),
                    &optional(it.held_by.as_ref()),
                ]);
            }
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}
