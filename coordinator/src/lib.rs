//! The state machines that Tidelog keeps in its internal logs.
//!
//! A handler looks at the state and writes the records that change it into [`state::Changes`]. The
//! state changes only when those records are applied, by the same code that replays them at
//! start-up. Nothing here does I/O or reads a clock.

#![expect(missing_docs, reason = "only Tidelog uses this crate, so a plain name needs no comment")]

pub mod accounts;
pub mod catalog;
pub mod group;
pub mod queue;
pub mod state;
pub mod transaction;
