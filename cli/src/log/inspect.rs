//! `tidelog log inspect`: lists the logs of a data folder, or one topic's segments or entries.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use tidelog_broker::offline::{Folder, Head, LogName, LogState};

use crate::report::{Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog log inspect --data-dir /var/lib/tidelog
  tidelog log inspect orders
  tidelog log inspect orders -p 0 --entries --json | jq .bytes")]
pub struct Args {
    /// List this topic's segments
    topic: Option<String>,

    /// Only these partitions, such as 0,1
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', requires = "topic")]
    partitions: Vec<u32>,

    /// List each sound entry, one a line, in place of the segments
    #[arg(long, requires = "topic")]
    entries: bool,
}

pub fn run(args: Args, folder: &Folder, printer: Printer) -> Result<()> {
    let mut logs = folder.logs()?;
    if let Some(topic) = &args.topic {
        let is_chosen =
            |partition: &u32| args.partitions.is_empty() || args.partitions.contains(partition);
        logs.retain(|log, _| log.topic == *topic);
        ensure!(
            !logs.is_empty(),
            "no topic {topic:?} has been written here; see `tidelog log inspect`"
        );
        logs.retain(|log, _| is_chosen(&log.partition));
        ensure!(!logs.is_empty(), "no such partition of topic {topic:?} has been written");
    }
    if !args.entries {
        let table = if args.topic.is_some() { segment_table(&logs) } else { log_table(&logs) };
        return printer.print(Value::from_iter(logs.iter().map(log_json)), table);
    }
    for log in logs.keys() {
        let mut printed = Ok(());
        folder.entries(log, |entry| {
            if printed.is_ok() {
                printed = print_entry(log.partition, entry, printer);
            }
        })?;
        printed?;
    }
    Ok(())
}

fn bytes_in(state: &LogState) -> u64 {
    state.segments().iter().map(|segment| segment.len).sum()
}

fn log_json((name, state): (&LogName, &LogState)) -> Value {
    let segments = state.segments().iter().map(|segment| {
        json!({
            "file": segment.file_name(),
            "base_offset": segment.base.0,
            "end_offset": segment.end.0,
            "records": segment.records,
            "bytes": segment.len,
            "first_append_time": segment.first_append.0,
            "last_append_time": segment.last_append.0,
        })
    });
    json!({
        "topic": name.topic,
        "partition": name.partition,
        "folder": name.id.to_string(),
        "start_offset": state.offsets().start.0,
        "end_offset": state.offsets().end.0,
        "bytes": bytes_in(state),
        "segments": Value::from_iter(segments),
    })
}

fn log_table(logs: &BTreeMap<LogName, LogState>) -> Table {
    let header = ["TOPIC", "PARTITION", "START", "END", "SEGMENTS", "SIZE", "FOLDER"];
    let mut table = Table::with_header(&header);
    for (name, state) in logs {
        let Range { start, end } = state.offsets();
        let (segments, size) = (state.segments().len(), human::bytes(bytes_in(state)));
        table.row(&[&name.topic, &name.partition, &start, &end, &segments, &size, &name.id]);
    }
    table
}

fn segment_table(logs: &BTreeMap<LogName, LogState>) -> Table {
    let mut table = Table::with_header(&["PARTITION", "FILE", "BASE", "END", "RECORDS", "SIZE"]);
    for (name, state) in logs {
        for it in state.segments() {
            let (file, size) = (it.file_name(), human::bytes(it.len));
            table.row(&[&name.partition, &file, &it.base, &it.end, &it.records, &size]);
        }
    }
    table
}

/// A line of `--entries --json`. A log may have millions, so no tree of JSON is built for each.
#[derive(Serialize)]
struct Entry {
    partition: u32,
    base_offset: u64,
    end_offset: u64,
    kind: &'static str,
    records: u64,
    bytes: u64,
    compression: String,
    append_time: i64,
    epoch: u64,
    /// The id is a string, because many JSON readers would round a number this large.
    producer_id: Option<String>,
}

fn print_entry(partition: u32, head: &Head, printer: Printer) -> Result<()> {
    let Head { stamp, batch } = head;
    let entry = Entry {
        partition,
        base_offset: batch.base_offset.0,
        end_offset: batch.end_offset().0,
        kind: match stamp.marker {
            Some(marker) if marker.commits => "commit",
            Some(_) => "abort",
            None if batch.is_transactional() => "transactional",
            None => "records",
        },
        records: head.records(),
        bytes: head.entry_len(),
        compression: batch.compression.to_string(),
        append_time: stamp.append_time.0,
        epoch: stamp.epoch,
        producer_id: (batch.producer.id >= 0).then(|| batch.producer.id.to_string()),
    };
    let Entry { base_offset, end_offset, kind, records, bytes, append_time, epoch, .. } = entry;
    let (compression, producer) = (&entry.compression, optional(entry.producer_id.as_ref()));
    let text = format_args!(
        "partition={partition} offsets={base_offset}:{end_offset} kind={kind} records={records} \
         bytes={bytes} compression={compression} append_time={append_time} epoch={epoch} \
         producer={producer}\n"
    );
    printer.print(&entry, text)
}
