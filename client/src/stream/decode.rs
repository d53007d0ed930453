//! Turns records into the values that jobs and tables work with.

use serde::de::DeserializeOwned;

use super::{Failure, Message};
use crate::{Error, ErrorKind, Record};

pub type Decode<T> = Box<dyn Fn(&Record) -> Result<T, Failure> + Send + Sync>;

/// Parses a record's value as JSON. A tombstone is `null`, and a byte order mark is ignored.
pub fn json<T: DeserializeOwned>(record: &Record) -> Result<T, Failure> {
    let value = record.value().unwrap_or(b"null");
    Ok(serde_json::from_slice(value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value))?)
}

pub fn undecodable(record: &Record, why: impl std::fmt::Display) -> Error {
    let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
    ErrorKind::Undecodable.because(format!(
        "cannot decode offset {offset} in partition {partition} of topic {topic:?}: {why}"
    ))
}

impl From<&Record> for Message {
    fn from(record: &Record) -> Message {
        let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        let mut message = Message::default().event_time(record.event_time());
        (message.key, message.value) = (own(record.key()), own(record.value()));
        record.headers().fold(message, |message, (name, value)| message.header(name, own(value)))
    }
}
