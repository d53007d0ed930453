//! The Tidelog message broker, as a library.
//!
//! ```no_run
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let server = tidelog_broker::Server::start(Default::default()).await?;
//! server.run_until(std::future::pending()).await?;
//! # Ok(())
//! # }
//! ```

// Each line uses only the lines below it.
#[cfg(test)]
mod simulation;

pub mod offline;
mod server;

mod descriptors;
mod first_admin;

mod grpc;
mod http;
mod kafka;

mod filter;
mod net;

mod access;

mod broker;

mod auth;
mod group;
mod txn;

mod catalog;

mod partition;

mod log;

mod disk;
mod meters;

#[cfg(test)]
#[path = "../../tests/fuzz/seeded.rs"]
mod seeded;

/// The targets of `tests/fuzz`.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::grpc::fuzz as grpc;
    pub use crate::kafka::fuzz as kafka;
    pub use crate::offline::fuzz as storage;
}

pub use server::{Server, StartError, StopError};
