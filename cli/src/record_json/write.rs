//! Writes a record as JSON, straight from its batch.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use tidelog_client::Record;

/// Appends `record` to `out`, without a line end.
pub fn write(record: &Record, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &Line(record)).expect("a vector takes any write");
}

struct Line<'a>(&'a Record);
struct Headers<'a>(&'a Record);
struct Header<'a>(&'a str, Option<&'a [u8]>);

const KEY: [&str; 2] = ["key", "key_base64"];
const VALUE: [&str; 2] = ["value", "value_base64"];

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (record, mut object) = (self.0, serializer.serialize_map(None)?);
        object.serialize_entry("topic", record.topic())?;
        object.serialize_entry("partition", &record.partition())?;
        object.serialize_entry("offset", &record.offset().0)?;
        object.serialize_entry("event_time", &record.event_time().0)?;
        object.serialize_entry("append_time", &record.append_time().0)?;
        bytes_entry(&mut object, KEY, record.key())?;
        bytes_entry(&mut object, VALUE, record.value())?;
        object.serialize_entry("headers", &Headers(record))?;
        object.end()
    }
}

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.headers().map(|(key, value)| Header(key, value)))
    }
}

impl Serialize for Header<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("key", self.0)?;
        bytes_entry(&mut object, VALUE, self.1)?;
        object.end()
    }
}

fn bytes_entry<M: SerializeMap>(
    object: &mut M,
    [plain, encoded]: [&str; 2],
    bytes: Option<&[u8]>,
) -> Result<(), M::Error> {
    let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok());
    object.serialize_entry(plain, &text)?;
    if let (Some(bytes), None) = (bytes, text) {
        let base64 = Base64Display::new(bytes, &BASE64_STANDARD);
        object.serialize_entry(encoded, &format_args!("{base64}"))?;
    }
    Ok(())
}
