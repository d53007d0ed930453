//! Tidelog's storage engine: partitioned logs in a data folder.
//!
//! This crate is synchronous and starts no thread. The disk, the time and randomness are passed in
//! through [`disk::Env`], so tests drive the code that ships on a simulated machine.
//!
//! Each of these modules uses only the ones after it:
//!
//! | Module        | Job                                                                       |
//! |---------------|---------------------------------------------------------------------------|
//! | [`folder`]    | All partitions of a data folder, their syncs, and their background work   |
//! | [`partition`] | A log in service: its watermarks, and what may be written to it           |
//! | [`log`]       | Segments, indexes, the checkpoint, the journal, recovery and compaction   |
//! | [`disk`]      | The file system, the clock and randomness, both real and simulated        |

#![expect(missing_docs, reason = "only Tidelog uses this crate, so a plain name needs no comment")]

pub mod disk;
pub mod folder;
pub mod log;
pub mod meters;
pub mod partition;
#[cfg(test)]
mod simulation;
