//! What one read has found, written out as a page of JSON or as server-sent events.

use std::io::Write;

use serde::Serialize;
use serde_json::json;
use tidelog_protocol::batch::Headers;
use tidelog_protocol::json::Shown;

use super::cursor::Cursor;
use super::outages::Outages;

/// More than an event takes besides its record and its id, with the record's partition count.
const FRAMING_BYTES: usize = 48;

#[derive(Clone, Copy)]
pub struct Format {
    pub as_events: bool,
    pub max_records: u32,
    /// The first record goes whatever its size.
    pub max_bytes: usize,
}

#[derive(Serialize)]
pub struct Missed {
    pub partition: u32,
    pub from: u64,
    pub to: u64,
    /// Whether only purged tombstones are missing, so that reading goes on at `from`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tombstones: bool,
}

pub struct Sheet {
    pub format: Format,
    pub records: u32,
    pub bytes: Vec<u8>,
    partition_count: u32,
    missed: Vec<Missed>,
    /// The filter's paths that none of the judged records had, if it has judged any.
    pub missing_paths: Option<Vec<String>>,
    /// Whether there was nothing more to read.
    pub is_at_end: bool,
}

/// JSON has no line ends, so an event's data is one line.
pub fn push_event(out: &mut Vec<u8>, name: &str, cursor: &Cursor, data: impl Serialize) {
    write!(out, "event: {name}\nid: {}\ndata: {}\n\n", cursor.encode(), json!(data))
        .expect("memory takes any write");
}

/// The number of its topic's partitions tells a producer whether a copy can keep the record's partition.
pub fn push_record<'a>(out: &mut Vec<u8>, record: &Shown<'a, Headers<'a>>, partition_count: u32) {
    record.write(out);
    assert_eq!(out.pop(), Some(b'}'), "a record is written as an object");
    write!(out, r#","partition_count":{partition_count}}}"#).expect("memory takes any write");
}

impl Sheet {
    pub fn new(format: Format, partition_count: u32) -> Sheet {
        let bytes = if format.as_events { Vec::new() } else { br#"{"records":["#.to_vec() };
        Sheet {
            format,
            records: 0,
            bytes,
            partition_count,
            missed: Vec::new(),
            missing_paths: None,
            is_at_end: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0 && self.missed.is_empty()
    }

    /// Adds a record, unless it is full or `may_use` refuses the bytes. `after` is the cursor past it.
    pub fn push<'a>(
        &mut self,
        record: &Shown<'a, Headers<'a>>,
        after: &Cursor,
        may_use: impl FnOnce(u64) -> bool,
    ) -> bool {
        let id = self.format.as_events.then(|| after.encode());
        let len = record.json_len() + id.as_ref().map_or(0, String::len) + FRAMING_BYTES;
        if (self.records > 0 && self.bytes.len() + len > self.format.max_bytes)
            || !may_use(len as u64)
        {
            return false;
        }
        let (before, behind) = match id {
            Some(id) => (format!("id: {id}\ndata: "), "\n\n"),
            None => (String::from(if self.records > 0 { "," } else { "" }), ""),
        };
        self.bytes.extend(before.as_bytes());
        push_record(&mut self.bytes, record, self.partition_count);
        self.bytes.extend(behind.as_bytes());
        self.records += 1;
        true
    }

    pub fn miss(&mut self, missed: Missed, after: &Cursor) {
        if self.format.as_events {
            push_event(&mut self.bytes, "missed", after, &missed);
        }
        self.missed.push(missed);
    }

    /// A page gets a `type` if it is to be a message.
    pub fn into_page(mut self, cursor: &Cursor, outages: &Outages, is_message: bool) -> Vec<u8> {
        let mut rest = json!({
            "cursor": cursor.encode(),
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
        self.bytes.extend(b"],");
        self.bytes.extend(&rest.to_string().as_bytes()[1..]);
        self.bytes
    }
}
