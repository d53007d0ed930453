//! The engine of Tidelog's stream jobs: windows, joins, tables and their state.
//!
//! Applications use this crate through `tidelog_client::stream`, which re-exports it and runs a job
//! against a broker. Nothing here uses the network or reads a clock. The caller passes in records
//! and the time, and gets back what to commit.
//!
//! A job is a *topology* of inputs, steps and outputs. The methods of [`Stream`] and [`Grouped`] add
//! to the topology. A *step* is an operation that keeps state for each key: a window, a running
//! aggregate or a join. The stateless functions between steps are chained calls.

// Each line uses only those below it:
//
//   grouped  stream  table          the types that a job is written in
//   step                            what windows and joins do with a record
//   engine                          watermarks, shards and their state
//   aggregate  window  message  time  codec

pub mod aggregate;
mod codec;
#[doc(hidden)]
pub mod engine;
mod grouped;
mod message;
mod step;
mod stream;
#[doc(hidden)]
pub mod table;
#[cfg(test)]
mod tests;
mod time;
mod window;

pub use codec::Data;
pub use engine::Summary;
pub use grouped::{Grouped, Joined, Windows};
pub use message::{Failure, Message};
pub use stream::Stream;
#[doc(hidden)]
pub use stream::TopologyBuilder;
pub use table::TableView;
pub use time::Time;
pub use window::{Window, Windowed, Within};

use tidelog_protocol::{Error, ErrorKind, Offset, Result, Timestamp};
