//! The Kafka listener, request by request. Real clients are tried in `tests/interop`.

mod access;
mod admin;
mod bad_input;
mod batches;
mod bookmarks;
mod both_wires;
mod classic;
pub mod client;
mod consumer;
mod fetch;
mod limits;
mod listener;
mod long_ids;
mod members;
mod offsets;
mod order;
mod produce;
mod requests;
mod sasl;
mod settings;
mod transactions;
mod transactor;
mod versions;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use serde_json::json;
use tidelog_protocol::Compression;
use uuid::Uuid;

use crate::cli::Shell;
use crate::harness::{Broker, eventually};
use batches::*;
use client::Client;
use members::*;
use requests::*;
use transactor::*;

const NODE: BrokerId = BrokerId(1);

/// A broker with these settings that serves Kafka clients, and a connection to it.
#[track_caller]
fn start(settings: &[&str]) -> (Broker, Client) {
    let broker = Broker::start_with(&[&["kafka.listen=localhost:0"], settings].concat());
    let client = Client::of(&broker);
    (broker, client)
}

/// Any of the protocol's kinds of string.
fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

fn outcome(code: i16) -> Result<(), Code> {
    Code::try_from_code(code).map_or(Ok(()), Err)
}

#[track_caller]
fn only<T: std::fmt::Debug>(items: impl IntoIterator<Item = T>) -> T {
    let mut items = Vec::from_iter(items);
    assert_eq!(items.len(), 1, "{items:?}");
    items.remove(0)
}

#[track_caller]
fn assert_says(message: &Option<StrBytes>, words: &str) {
    assert!(message.as_ref().is_some_and(|it| it.contains(words)), "no {words:?} in {message:?}");
}

#[track_caller]
fn await_log(broker: &Broker, words: &str) {
    eventually(&format!("the log says {words:?}"), || broker.log().contains(words));
}
