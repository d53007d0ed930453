//! How steps store values: as MessagePack with the names of fields, so that a struct can gain a
//! field.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ErrorKind, Result};

/// A type that a step can store, and pass to another copy of its job. Every type with these bounds
/// implements it.
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

/// The bytes that identify an entry in a store. Most ids fit inline, which saves a look-up a cache miss.
pub type Id = smallvec::SmallVec<[u8; 24]>;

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
