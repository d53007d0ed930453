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

mod grpc;
mod kafka;

mod net;

mod broker;

mod group;
mod txn;

mod catalog;

mod partition;

mod log;

mod disk;

pub use server::{Server, StartError, StopError};
