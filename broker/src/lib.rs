//! The services that listeners call.

#![expect(missing_docs, reason = "only Tidelog uses this crate, so a plain name needs no comment")]

#[cfg(test)]
mod simulation;

pub mod access;
mod broker;
pub mod filter;
pub mod memory;
pub mod meters;
pub mod offline;

#[cfg(test)]
#[path = "../../tests/fuzz/seeded.rs"]
mod seeded;

pub use broker::*;
