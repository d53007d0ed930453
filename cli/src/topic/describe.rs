//! `tidelog topic describe`. A partition that is out of service has no figures, which is a
//! partial failure: the rest is printed, and the status is 1.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Client, PartitionState, TopicDescription};

use super::summary;
use crate::exit::Failures;
use crate::report::{self, Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog topic describe orders
  tidelog topic describe orders --json | jq .records")]
pub struct Args {
    /// The topic
    name: String,
}

pub async fn run(args: Args, client: &Client, printer: Printer) -> Result<()> {
    let TopicDescription { topic, partitions, .. } =
        client.admin().describe_topic(&args.name).await?;
    let records: u64 = partitions.iter().map(|state| state.records).sum();
    let bytes: u64 = partitions.iter().map(|state| state.bytes).sum();
    let mut sizes = Table::with_header(&["PARTITION", "START", "END", "RECORDS", "SIZE"]);
    let mut held = Table::with_header(&["PARTITION", "READABLE-TO", "HELD-BY-TXN"]);
    for state in &partitions {
        let PartitionState { partition, start_offset, end_offset, stable_offset, .. } = state;
        if state.error.is_some() {
            sizes.row(&[partition, &"", &"", &"", &""]);
            continue;
        }
        let size = human::bytes(state.bytes);
        sizes.row(&[partition, start_offset, end_offset, &state.records, &size]);
        if stable_offset < end_offset {
            held.row(&[partition, stable_offset, &optional(state.held_by.as_ref())]);
        }
    }
    if partitions.len() > 1 {
        sizes.row(&[&"total", &"", &"", &records, &human::bytes(bytes)]);
    }
    let rows = partitions.iter().map(to_json).collect();
    let more = [("records", records.into()), ("bytes", bytes.into()), ("partitions", rows)];
    let copies =
        if client.is_clustered() { placement(&partitions).section() } else { String::new() };
    let text = format!("{}\n{sizes}{copies}{}", summary::to_text(&topic), held.section());
    printer.print(summary::to_json(&topic, more), text)?;
    partitions.into_iter().filter_map(|state| state.error).collect::<Failures>().finish()
}

/// The nodes that each partition is on.
fn placement(partitions: &[PartitionState]) -> Table {
    let list = |nodes: &[u32]| Vec::from_iter(nodes.iter().map(u32::to_string)).join(",");
    let mut table = Table::with_header(&["PARTITION", "LEADER", "REPLICAS", "IN-SYNC"]);
    for PartitionState { partition, leader, replicas, in_sync, .. } in partitions {
        table.row(&[partition, &optional(*leader), &list(replicas), &list(in_sync)]);
    }
    table
}

fn to_json(state: &PartitionState) -> Value {
    let row = json!({
        "partition": state.partition,
        "start_offset": state.start_offset.0,
        "end_offset": state.end_offset.0,
        "stable_offset": state.stable_offset.0,
        "held_by": state.held_by,
        "records": state.records,
        "bytes": state.bytes,
        "segments": state.segments,
        "leader": state.leader,
        "replicas": state.replicas,
        "in_sync": state.in_sync,
    });
    let figures = ["start_offset", "end_offset", "stable_offset", "records", "bytes", "segments"];
    report::with_outage(row, state.error.as_ref(), &figures)
}
