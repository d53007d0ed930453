//! Encodes what one read finds, as a page of JSON or as server-sent events, and moves the cursor past it.

use std::io::Write;

use serde::Serialize;
use serde_json::json;
use tidelog_broker::access::Access;
use tidelog_broker::memory::ReplyBudget;
use tidelog_broker::reader::{PartitionCursor, PartitionRead, Reply, Sent, StoredRecord};
use tidelog_protocol::batch::{Headers, Record};
use tidelog_protocol::json::JsonRecord;
use tidelog_protocol::{Error, ErrorKind, Offset, Result};

use super::cursor::Cursor;
use super::outages::Outages;

/// An upper bound on what an event takes besides its record and its id.
const FRAMING_BYTES: usize = 48;
/// Room for the fields after a page's records, which is enough for a cursor of a few partitions.
const TRAILER_BYTES: usize = 256;
/// A page's records are shared among at most this many turns, since even a few records cost a whole batch.
const MAX_SHARES: usize = 16;
const BYTES_PER_TURN: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub struct PageFormat {
    pub as_events: bool,
    pub max_records: u32,
    /// The first record is taken whatever its size.
    pub max_bytes: usize,
}

/// Offsets that expired, or whose tombstones were purged, before the reader got to them.
#[derive(Serialize)]
struct Missed {
    partition: u32,
    from: u64,
    to: u64,
    /// Whether only purged tombstones are missing, so that reading goes on at `from`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tombstones: bool,
}

pub struct Page {
    /// The cursor after what the page holds.
    pub cursor: Cursor,
    /// The events, or the JSON up to the end of the last record.
    pub bytes: Vec<u8>,
    /// The partitions that could not be read.
    pub failures: Vec<(u32, Error)>,
    /// The filter's paths that none of the judged records had, if it has judged any.
    pub missing_paths: Option<Vec<String>>,
    /// Whether there was nothing more to read.
    pub is_at_end: bool,
    access: Access,
    format: PageFormat,
    records: u32,
    missed: Vec<Missed>,
    /// How much of the capacity of `bytes` the budget has paid for.
    paid_bytes: usize,
    is_full: bool,
}

/// Writes a server-sent event. JSON has no line ends, so the data is one line.
pub fn push_event(out: &mut Vec<u8>, name: &str, cursor: &Cursor, data: impl Serialize) {
    write!(out, "event: {name}\nid: {}\ndata: {}\n\n", cursor.encode(), json!(data))
        .expect("memory takes any write");
}

/// Writes a record as JSON. The topic's partition count tells a producer whether a copy can keep the
/// record's partition.
pub fn push_record<'a>(
    out: &mut Vec<u8>,
    record: &JsonRecord<'a, Headers<'a>>,
    partition_count: u32,
) {
    record.write(out);
    assert_eq!(out.pop(), Some(b'}'), "a record is written as an object");
    write!(out, r#","partition_count":{partition_count}}}"#).expect("memory takes any write");
}

/// An upper bound on what [`push_record`] writes, with the framing around it.
pub fn record_len<'a>(record: &JsonRecord<'a, Headers<'a>>) -> usize {
    record.json_len() + FRAMING_BYTES
}

impl Page {
    pub fn new(access: Access, format: PageFormat, cursor: Cursor) -> Page {
        Page {
            cursor,
            bytes: if format.as_events { Vec::new() } else { br#"{"records":["#.to_vec() },
            failures: Vec::new(),
            missing_paths: None,
            is_at_end: false,
            access,
            format,
            records: 0,
            missed: Vec::new(),
            paid_bytes: 0,
            is_full: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0 && self.missed.is_empty()
    }

    /// Finishes the JSON. A page that is a WebSocket's message gets a `type`.
    pub fn into_json(mut self, outages: &Outages, is_message: bool) -> Vec<u8> {
        let mut rest = json!({
            "cursor": self.cursor.encode(),
            "missed": self.missed,
            "outages": outages.encode(),
            "at_end": self.is_at_end,
        });
        if let Some(paths) = self.missing_paths {
            rest["missing_paths"] = paths.into();
        }
        if is_message {
            rest["type"] = "records".into();
        }
        let trailer = format!("],{}{}", &rest.to_string()[1..], if is_message { "" } else { "\n" });
        self.bytes.reserve_exact(trailer.len());
        self.bytes.extend(trailer.as_bytes());
        self.bytes
    }

    /// Makes room for `more` bytes, if the budget allows. The budget pays for the buffer's capacity,
    /// since a client that does not read keeps all of that in memory.
    fn reserve(&mut self, more: usize, budget: &mut ReplyBudget) -> bool {
        let (len, max_bytes) = (self.bytes.len() + more, self.format.max_bytes);
        let limit = if len > max_bytes { usize::MAX } else { max_bytes };
        let needed = (len + TRAILER_BYTES).min(limit);
        if needed > self.paid_bytes {
            // The buffer grows by powers of two, to which the allocator adds nothing.
            let rounded = needed.next_power_of_two().min(limit);
            let capacity = if self.records == 0 { needed } else { rounded };
            if !budget.spend((capacity - self.paid_bytes) as u64) {
                return false;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
            self.paid_bytes = capacity;
        }
        true
    }

    /// Adds a record, which the cursor is already past. Returns false if there is no room or memory for it.
    fn push<'a>(
        &mut self,
        record: &JsonRecord<'a, Headers<'a>>,
        partition_count: u32,
        budget: &mut ReplyBudget,
    ) -> bool {
        let id = self.format.as_events.then(|| self.cursor.encode());
        let len = record_len(record) + id.as_ref().map_or(0, String::len);
        self.is_full = self.records > 0 && self.bytes.len() + len > self.format.max_bytes;
        if self.is_full || !self.reserve(len, budget) {
            return false;
        }
        match id {
            Some(id) => write!(self.bytes, "id: {id}\ndata: ").expect("memory takes any write"),
            None => self.bytes.extend((self.records > 0).then_some(b',')),
        }
        push_record(&mut self.bytes, record, partition_count);
        if self.format.as_events {
            self.bytes.extend(b"\n\n");
        }
        self.records += 1;
        true
    }

    fn push_missed(&mut self, missed: Missed) {
        if self.format.as_events {
            push_event(&mut self.bytes, "missed", &self.cursor, &missed);
        }
        self.missed.push(missed);
    }

    /// Reports what the position at `index` has missed before the turn's first record.
    fn note_gaps(&mut self, index: usize, read: &PartitionRead) {
        let (partition, fetched) = (read.cursor.partition, &read.fetched);
        let offset = self.cursor.positions[index].offset;
        if offset < fetched.from {
            self.cursor.positions[index].offset = fetched.from;
            let (from, to) = (offset.0, fetched.from.0);
            self.push_missed(Missed { partition, from, to, tombstones: false });
        }
        let position = &mut self.cursor.positions[index];
        position.epoch = fetched.epoch;
        if position.note_compaction(fetched.compacted) {
            let (from, to) = (position.offset.0, fetched.compacted.purged_to.0);
            self.push_missed(Missed { partition, from, to, tombstones: true });
        }
    }
}

impl Reply for Page {
    const TAKES_REPEATED_TURNS: bool = true;

    fn decodes(&self) -> bool {
        true
    }

    fn max_bytes(&self, _: &PartitionCursor) -> Option<u64> {
        (!self.is_full && self.records < self.format.max_records).then_some(BYTES_PER_TURN)
    }

    fn skips_expired(&self, _: &PartitionCursor, _: Offset) -> bool {
        true
    }

    fn add(&mut self, read: &mut PartitionRead) -> Result<Sent> {
        let PartitionCursor { topic, partition, .. } = read.cursor;
        let index = self.cursor.positions.iter().position(|it| it.partition == *partition);
        let index = index.expect("the reader follows only the cursor's partitions");
        self.note_gaps(index, read);

        // Partitions may have been added while the reader waited.
        let current = self.access.topic_by_id(topic.def.id);
        let partition_count = current.as_ref().unwrap_or(topic).def.partitions();
        let shares = self.cursor.positions.len().min(MAX_SHARES) as u32;
        let (records, bytes, max_records) =
            (self.records, self.bytes.len(), self.format.max_records);
        let up_to = max_records.min(records + max_records.div_ceil(shares));
        let (topic, partition) = (topic.def.name(), *partition);
        read.for_each_record(|StoredRecord { record, head, .. }, budget| {
            let Record { offset, event_time, key, value, headers, .. } = record;
            let append_time = head.stamp.append_time;
            let shown = JsonRecord {
                topic,
                partition,
                offset,
                event_time,
                append_time,
                key,
                value,
                headers,
            };
            self.cursor.positions[index].offset = offset + 1;
            self.records < up_to && self.push(&shown, partition_count, budget)
        })?;
        self.cursor.positions[index].offset = read.next;
        if read.has_moved() || !read.has_more() {
            // The cursor keeps the order of turns for whoever goes on from it.
            let position = self.cursor.positions.remove(index);
            self.cursor.positions.extend(position);
        }
        self.missing_paths = match (self.missing_paths.take(), read.missing_paths.take()) {
            (Some(a), Some(b)) => Some(a.into_iter().filter(|path| b.contains(path)).collect()),
            (a, b) => a.or(b),
        };
        let (records, bytes) = (self.records - records, self.bytes.len() - bytes);
        Ok(Sent { records: records.into(), bytes: bytes as u64 })
    }

    fn fail(&mut self, cursor: &PartitionCursor, error: Error) {
        // Every other partition would be refused too.
        self.is_full |=
            matches!(error.kind(), ErrorKind::PermissionDenied { .. } | ErrorKind::Unauthenticated);
        self.failures.push((cursor.partition, error));
    }

    fn is_ready(&self) -> bool {
        !self.is_empty() || !self.failures.is_empty()
    }
}
