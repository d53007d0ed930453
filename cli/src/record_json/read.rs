//! Reads a record from its line of JSON.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};

/// What a line says about the record to produce. Its topic and offset are ignored.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    pub partition: Option<u32>,
    pub partition_count: Option<u32>,
    pub event_time: Option<i64>,
    pub append_time: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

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
pub fn parse(line: &[u8]) -> Result<Parsed> {
    let line: Line = serde_json::from_slice(line)?;
    if line.value.is_none() && line.value_base64.is_none() {
        bail!("the record has no \"value\"; for JSON of any other shape, use --format jsonl");
    }
    let header = |h: Header| Ok((h.key, bytes("value", h.value, h.value_base64)?));
    Ok(Parsed {
        partition: line.partition,
        partition_count: line.partition_count,
        event_time: line.event_time,
        append_time: line.append_time,
        key: bytes("key", line.key, line.key_base64)?,
        value: bytes("value", line.value.flatten(), line.value_base64)?,
        headers: line.headers.into_iter().flatten().map(header).collect::<Result<_>>()?,
    })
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
