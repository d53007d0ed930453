//! How steps keep values: MessagePack, with the names of fields, so that a struct can gain one.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ErrorKind, Record, Result};

#[inline]
pub fn encode_into<T: Serialize>(out: &mut Vec<u8>, value: &T) -> Result<()> {
    rmp_serde::encode::write_named(out, value).map_err(|why| {
        ErrorKind::JobFailed.because(format!("cannot encode a {}: {why}", type_name::<T>()))
    })
}

pub fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    encode_into(&mut out, value).map(|()| out)
}

#[inline]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|why| {
        ErrorKind::StateMismatch.because(format!(
            "what a step has stored is no {}: {why}; if the type has changed, change it back, or \
             begin again with `tidelog group reset`",
            type_name::<T>()
        ))
    })
}

/// A record's value as JSON. A tombstone is `null`, and a byte order mark is passed over.
pub fn json<T: DeserializeOwned>(record: &Record) -> serde_json::Result<T> {
    let value = record.value().unwrap_or(b"null");
    serde_json::from_slice(value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value))
}

pub fn undecodable(record: &Record, why: impl std::fmt::Display) -> crate::Error {
    ErrorKind::Undecodable.because(format!(
        "cannot decode offset {} in partition {} of topic {:?}: {why}",
        record.offset(),
        record.partition(),
        record.topic()
    ))
}
