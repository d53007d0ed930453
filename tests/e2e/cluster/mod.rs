//! Clusters of real processes: how they form, and what survives the failure of a node.
//!
//! `E2E_LOG_LEVEL=debug` makes the nodes' logs, which a failing test shows, say more.

mod access;
mod any_node;
mod bank;
mod disaster;
mod failover;
mod forming;
mod healing;
mod load;
mod membership;
mod nodes;
mod outages;
mod queues;
mod recovery;
mod topics;

use std::ops::Range;

use serde_json::{Value, json};

use crate::cli::Shell;
use crate::harness::{assert_has, eventually};
use nodes::{Cluster, Node};

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

#[track_caller]
fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not an array: {array}"))
}
