//! A stored record as JSON, as the command line prints it and HTTP serves it. Keys and values are
//! strings or `null`. Bytes that are not UTF-8 go in `key_base64` or `value_base64`.

use std::io;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::batch::NewHeader;
use crate::{Offset, Timestamp};

pub struct JsonRecord<'a, H> {
    pub topic: &'a str,
    pub partition: u32,
    pub offset: Offset,
    pub event_time: Timestamp,
    pub append_time: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: H,
}

struct JsonHeaders<H>(H);
struct JsonHeader<'a>(NewHeader<'a>);

impl<'a, H: Iterator<Item = NewHeader<'a>> + Clone> JsonRecord<'a, H> {
    /// The record's length as JSON. Escaping can make that six times the stored length.
    pub fn json_len(&self) -> usize {
        struct Count(usize);
        impl io::Write for Count {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0 += bytes.len();
                Ok(bytes.len())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut count = Count(0);
        self.write(&mut count);
        count.0
    }

    pub fn write(&self, out: &mut impl io::Write) {
        serde_json::to_writer(out, self).expect("memory takes any write");
    }
}

impl<'a, H: Iterator<Item = NewHeader<'a>> + Clone> Serialize for JsonRecord<'a, H> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("topic", self.topic)?;
        object.serialize_entry("partition", &self.partition)?;
        object.serialize_entry("offset", &self.offset.0)?;
        object.serialize_entry("event_time", &self.event_time.0)?;
        object.serialize_entry("append_time", &self.append_time.0)?;
        put_bytes(&mut object, ["key", "key_base64"], self.key)?;
        put_bytes(&mut object, ["value", "value_base64"], self.value)?;
        object.serialize_entry("headers", &JsonHeaders(self.headers.clone()))?;
        object.end()
    }
}

impl<'a, H: Iterator<Item = NewHeader<'a>> + Clone> Serialize for JsonHeaders<H> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone().map(JsonHeader))
    }
}

impl Serialize for JsonHeader<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ((key, value), mut object) = (self.0, serializer.serialize_map(None)?);
        object.serialize_entry("key", key)?;
        put_bytes(&mut object, ["value", "value_base64"], value)?;
        object.end()
    }
}

fn put_bytes<M: SerializeMap>(
    object: &mut M,
    [plain, encoded]: [&str; 2],
    bytes: Option<&[u8]>,
) -> Result<(), M::Error> {
    let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok());
    object.serialize_entry(plain, &text)?;
    let Some(bytes) = bytes.filter(|_| text.is_none()) else { return Ok(()) };
    let base64 = Base64Display::new(bytes, &BASE64_STANDARD);
    object.serialize_entry(encoded, &format_args!("{base64}"))
}
