//! The Tidelog server: start-up, shutdown, and the gRPC, Kafka and HTTP listeners.
//!
//! A listener decodes a request, calls the broker, and encodes the reply. What the listeners share,
//! such as connections, TLS and memory limits, is in `net`.
//!
//! ```no_run
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let server = tidelog_server::Server::start(Default::default()).await?;
//! server.run_until(std::future::pending()).await?;
//! # Ok(())
//! # }
//! ```

mod descriptors;
mod first_admin;
mod forwarded;
mod grpc;
mod http;
mod kafka;
mod net;
mod peer;
mod server;

#[cfg(test)]
#[path = "../../tests/fuzz/seeded.rs"]
mod seeded;

/// The targets of `tests/fuzz`.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::grpc::fuzz as grpc;
    pub use crate::kafka::fuzz as kafka;
}

pub use peer::StoppedNode;
pub use server::{Server, StartError, StopError};
