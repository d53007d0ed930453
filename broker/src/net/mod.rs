//! What all listeners share: connections and memory, each up to one limit for the whole broker.

mod budget;
mod connection;

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use connection::Connection;

use crate::broker::Broker;
use budget::Budget;

#[derive(Clone)]
pub struct Shared {
    pub broker: Arc<Broker>,
    pub requests: Budget,
    pub replies: Budget,
    /// Once this is cancelled, streams end and nobody waits for records.
    pub stop: CancellationToken,
    places: Arc<Semaphore>,
}

impl Shared {
    pub fn new(broker: Arc<Broker>, stop: CancellationToken) -> Shared {
        let settings = &broker.settings;
        Shared {
            requests: Budget::new(settings.memory.requests),
            replies: Budget::new(settings.memory.replies),
            places: Arc::new(Semaphore::new(settings.limits.connections)),
            broker,
            stop,
        }
    }
}
