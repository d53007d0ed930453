//! The async client of the Tidelog message broker. It runs on tokio.
//!
//! A [`Client`] gives a [`Producer`] that writes records, a [`Consumer`] that reads them, and an
//! [`Admin`] that manages topics and groups. A [`TransactionalProducer`] writes all or nothing.
//! A [`Queue`] shares records among workers, and the [`stream`] module computes windows, joins and tables.
//!
//! ```no_run
//! use tidelog_client::{Client, NewRecord};
//!
//! #[tokio::main]
//! async fn main() -> tidelog_client::Result<()> {
//!     let client = Client::connect("127.0.0.1:7470").await?;
//!     client.admin().create_topic("orders").await?;
//!
//!     let producer = client.producer();
//!     producer.send(NewRecord::new("orders").key("alice").value("two teas")).await?;
//!     producer.close().await?;
//!
//!     let mut consumer = client.consumer().subscribe("orders").build().await?;
//!     while let Some(record) = consumer.next().await {
//!         println!("{:?}", record?);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Everything fails with the one [`Error`] type. Its [`kind`](Error::kind) has the facts, and
//! [`retry`](Error::retry) tells a definite failure from an unknown outcome.

mod addresses;
mod admin;
mod backoff;
mod builder;
mod call;
mod channel;
mod client;
mod cluster;
mod consumer;
mod debug;
mod duplex;
mod offload;
mod producer;
mod queue;
mod router;
pub mod stream;
mod transaction;
mod transport;

pub use admin::*;
pub use builder::{ClientBuilder, Tls};
pub use client::{BrokerInfo, Client};
pub use consumer::{Commits, Consumer, ConsumerBuilder, Event, Missed, Record, Reset, Source};
pub use producer::{Acks, Delivered, Delivery, NewRecord, Producer, ProducerBuilder, Tally};
pub use queue::{Job, Queue};
pub use tidelog_protocol::{
    Compression, Error, ErrorKind, Isolation, Offset, Position, Resource, Result, Retry, Right,
    Rule, Timestamp, queue_headers,
};
pub use transaction::{Transaction, TransactionalProducer};
