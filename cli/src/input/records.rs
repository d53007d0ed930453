//! The `records` format: a record is a line of JSON, as `consume --json` prints it. Its topic and
//! offset are ignored.
//!
//! ```text
//! {"topic":"t","partition":0,"offset":7,"event_time":1,"append_time":2,
//!  "key":"k","value":null,"value_base64":"/w==","headers":[{"key":"h","value":null}],
//!  "partition_count":3}
//! ```
//!
//! Keys and values are strings or `null`. Bytes that are not UTF-8 go in `key_base64` or
//! `value_base64`, and the plain field is then `null`.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};

use super::chunk::{Origin, Output, Record};
use super::json_fields::not_json;

#[derive(Deserialize)]
#[serde(expecting = "an object as `consume --json` prints it")]
struct Line {
    partition: Option<u32>,
    partition_count: Option<u32>,
    event_time: Option<i64>,
    append_time: Option<i64>,
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<String>>,
    value_base64: Option<String>,
    headers: Option<Vec<Header>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a header with a `key` and a `value`")]
struct Header {
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
}

/// Tells a field that is `null` from one that is missing.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// Reads one line. Only the value is required: without that rule, any other JSON would pass for
/// a tombstone.
pub fn read_line(text: &str, out: &mut Output) -> Result<()> {
    let line: Line = serde_json::from_str(text).map_err(|error| not_json(text, &error))?;
    if line.value.is_none() && line.value_base64.is_none() {
        bail!("the record has no \"value\"; for JSON of any other shape, use --format jsonl");
    }
    let header = |h: Header| Ok((h.key, bytes("value", h.value, h.value_base64)?));
    let Line { event_time, append_time, partition, partition_count, .. } = line;
    let origin = Origin { append_time, partition, partition_count };
    let key = bytes("key", line.key, line.key_base64)?;
    let value = bytes("value", line.value.flatten(), line.value_base64)?;
    let headers = line.headers.into_iter().flatten().map(header).collect::<Result<Vec<_>>>()?;
    let (key, value) = (key.as_deref(), value.as_deref());
    out.push(Record { key, value, event_time, origin, headers: &headers })
}

fn bytes(field: &str, text: Option<String>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match (text, base64) {
        (Some(_), Some(_)) => bail!("both \"{field}\" and \"{field}_base64\" are given; keep one"),
        (None, Some(encoded)) => BASE64_STANDARD
            .decode(encoded)
            .map(Some)
            .with_context(|| format!("\"{field}_base64\" is not base64")),
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}
