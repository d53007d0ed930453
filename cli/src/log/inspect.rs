//! `tidelog log inspect`: lists the logs of a data folder, or one topic's segments or entries.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;
use tidelog_broker::offline::{EntryInfo, EntryKind, Folder, LogInfo};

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
        logs.retain(|log| log.name.topic == *topic);
        ensure!(
            !logs.is_empty(),
            "no topic {topic:?} has been written here; see `tidelog log inspect`"
        );
        logs.retain(|log| is_chosen(&log.name.partition));
        ensure!(!logs.is_empty(), "no such partition of topic {topic:?} has been written");
    }
    if !args.entries {
        return printer.print(&Logs {
            logs: logs.iter().map(Log::from).collect(),
            by_segment: args.topic.is_some(),
        });
    }
    for log in &logs {
        let mut printed = Ok(());
        folder.entries(&log.name, |entry| {
            if printed.is_ok() {
                printed = printer.print(&Entry::new(log.name.partition, entry));
            }
        })?;
        printed?;
    }
    Ok(())
}

#[derive(Serialize)]
#[serde(transparent)]
struct Logs {
    logs: Vec<Log>,
    #[serde(skip)]
    by_segment: bool,
}

#[derive(Serialize)]
struct Log {
    topic: String,
    partition: u32,
    folder: String,
    start_offset: u64,
    end_offset: u64,
    bytes: u64,
    segments: Vec<Segment>,
}

#[derive(Serialize)]
struct Segment {
    file: String,
    base_offset: u64,
    end_offset: u64,
    records: u64,
    bytes: u64,
    first_append_time: i64,
    last_append_time: i64,
}

impl From<&LogInfo> for Log {
    fn from(log: &LogInfo) -> Log {
        let segments = log.segments.iter().map(|it| Segment {
            file: it.file.clone(),
            base_offset: it.offsets.start.0,
            end_offset: it.offsets.end.0,
            records: it.records,
            bytes: it.bytes,
            first_append_time: it.first_append.0,
            last_append_time: it.last_append.0,
        });
        Log {
            topic: log.name.topic.clone(),
            partition: log.name.partition,
            folder: log.folder.clone(),
            start_offset: log.offsets.start.0,
            end_offset: log.offsets.end.0,
            bytes: log.segments.iter().map(|it| it.bytes).sum(),
            segments: segments.collect(),
        }
    }
}

impl fmt::Display for Logs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.by_segment {
            let mut table =
                Table::with_header(&["PARTITION", "FILE", "BASE", "END", "RECORDS", "SIZE"]);
            for (log, it) in
                self.logs.iter().flat_map(|log| log.segments.iter().map(move |it| (log, it)))
            {
                table.row(&[
                    &log.partition,
                    &it.file,
                    &it.base_offset,
                    &it.end_offset,
                    &it.records,
                    &human::bytes(it.bytes),
                ]);
            }
            return table.fmt(f);
        }
        let mut table = Table::with_header(&[
            "TOPIC",
            "PARTITION",
            "START",
            "END",
            "SEGMENTS",
            "SIZE",
            "FOLDER",
        ]);
        for it in &self.logs {
            table.row(&[
                &it.topic,
                &it.partition,
                &it.start_offset,
                &it.end_offset,
                &it.segments.len(),
                &human::bytes(it.bytes),
                &it.folder,
            ]);
        }
        table.fmt(f)
    }
}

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

impl Entry {
    fn new(partition: u32, entry: EntryInfo) -> Entry {
        Entry {
            partition,
            base_offset: entry.offsets.start.0,
            end_offset: entry.offsets.end.0,
            kind: match entry.kind {
                EntryKind::Transactional => "transactional",
                EntryKind::Commit => "commit",
                EntryKind::Abort => "abort",
                _ => "records",
            },
            records: entry.records,
            bytes: entry.bytes,
            compression: entry.compression.to_string(),
            append_time: entry.append_time.0,
            epoch: entry.epoch,
            producer_id: entry.producer_id.map(|id| id.to_string()),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Entry {
            partition,
            base_offset,
            end_offset,
            kind,
            records,
            bytes,
            compression,
            append_time,
            epoch,
            ..
        } = self;
        let producer = optional(self.producer_id.as_ref());
        writeln!(
            f,
            "partition={partition} offsets={base_offset}:{end_offset} kind={kind} records={records} \
            bytes={bytes} compression={compression} append_time={append_time} epoch={epoch} producer={producer}"
        )
    }
}
