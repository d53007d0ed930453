//! What Tidelog's broker and clients agree on: records, the batch format, compression, the
//! partitioner and the kinds of error. Nothing here does I/O.
//!
//! Applications use `tidelog-client`, which re-exports the part of this crate that they need.

mod access;
pub mod batch;
mod compression;
mod error;
mod isolation;
#[doc(hidden)]
pub mod job_topics;
#[cfg(feature = "json")]
#[doc(hidden)]
pub mod json;
mod parse;
mod partitioner;
mod position;
pub mod queue_headers;
#[cfg(test)]
#[path = "../../tests/fuzz/seeded.rs"]
mod seeded;
#[doc(hidden)]
pub mod varint;

pub use access::{Resource, Right, Rule};
pub use compression::Compression;
pub use error::{Error, ErrorKind, Missing, Result, Retry};
pub use isolation::Isolation;
pub use partitioner::partition_for_key;
pub use position::{Offset, Position, Timestamp};
