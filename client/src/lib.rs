//! The async client of the Tidelog message broker.

mod admin;
mod client;
mod consumer;
mod offload;
mod producer;
mod transport;

pub use admin::*;
pub use client::Client;
pub use consumer::{Consumer, ConsumerBuilder, Missed, Record, Reset, Source};
pub use producer::{Acks, Delivered, Delivery, NewRecord, Producer, ProducerBuilder, Tally};
pub use tidelog_protocol::{
    Compression, Error, ErrorKind, Offset, Position, Result, Retry, Timestamp,
};
