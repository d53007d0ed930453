//! Reads the replicas on a stopped node's disk.
//!
//! `tidelog log inspect` names the segments, but shows nothing of their records. So this reads the
//! files, whose layout is described in `storage/src/log/format.rs`.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use kafka_protocol::records::RecordBatchDecoder;
use serde::Deserialize;

use super::Node;
use crate::check::{Contents, Entry, Replica};
use crate::rig::process::output_of;
use crate::workload::TOPICS;

const FILE_HEADER_LEN: usize = 64;
const ENTRY_HEADER_LEN: usize = 64;
/// The broker's own logs that are replicated as partitions.
const INTERNAL_LOGS: [&str; 3] = ["(bookmarks)", "(transactions)", "(queues)"];

#[derive(Deserialize)]
struct InspectedLog {
    topic: String,
    partition: u32,
    folder: String,
    segments: Vec<InspectedSegment>,
}

#[derive(Deserialize)]
struct InspectedSegment {
    file: String,
    bytes: usize,
}

/// Fails if `tidelog log verify` finds damage. `is_in_sync` is asked of a topic and a partition.
pub fn read(node: &Node, is_in_sync: impl Fn(&str, u32) -> bool) -> Result<Vec<Replica>> {
    let tool = |verb| {
        let mut command = Command::new(&node.site.binary);
        output_of(command.args(["log", verb, "--json", "--data-dir"]).arg(node.data_folder()))
    };
    tool("verify")?;
    let logs: Vec<InspectedLog> = serde_json::from_slice(&tool("inspect")?)?;
    let mut replicas = Vec::new();
    for InspectedLog { topic, partition, folder, segments } in logs {
        let is_compacted = match &*topic {
            name if name == "compacted" || INTERNAL_LOGS.contains(&name) => true,
            name if TOPICS.contains(&name) => false,
            _ => continue,
        };
        let mut entries = BTreeMap::new();
        for InspectedSegment { file, bytes } in segments {
            let path = node.data_folder().join("logs").join(&folder).join(file);
            let segment = Bytes::from(fs::read(&path).with_context(|| format!("{path:?}"))?);
            read_segment(segment.slice(FILE_HEADER_LEN..bytes), is_compacted, &mut entries)
                .with_context(|| format!("{path:?}"))?;
        }
        let contents = match (is_in_sync(&topic, partition), is_compacted) {
            (true, false) => Contents::Everything,
            (true, true) => Contents::Latest,
            (false, _) => Contents::Some,
        };
        let log = format!("{topic}/{partition}");
        replicas.push(Replica { log, holder: node.to_string(), contents, entries });
    }
    Ok(replicas)
}

/// Compaction rewrites batches, so a compacted log is taken record by record. Any other is taken batch
/// by batch, markers and aborted batches included.
fn read_segment(
    mut bytes: Bytes,
    is_compacted: bool,
    entries: &mut BTreeMap<u64, Entry>,
) -> Result<()> {
    while !bytes.is_empty() {
        let header = bytes.split_to(ENTRY_HEADER_LEN);
        let mut batch = bytes.split_to((&header[8..]).get_u32_le() as usize);
        if is_compacted {
            for record in RecordBatchDecoder::decode(&mut batch)?.records {
                let headers = Vec::from_iter(&record.headers);
                let digest = digest((&record.key, &record.value, headers, record.timestamp));
                let key = record.key.unwrap_or_default().to_vec();
                entries.insert(record.offset.cast_unsigned(), Entry { key, digest });
            }
        } else {
            let (kind, append_time_and_epoch) = (header[4], &header[24..40]);
            let digest = digest((kind, append_time_and_epoch, &batch));
            entries.insert(batch.get_u64(), Entry { key: Vec::new(), digest });
        }
    }
    Ok(())
}

fn digest(contents: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    hasher.finish()
}
