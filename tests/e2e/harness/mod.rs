//! Runs the real binary in a folder and on an address of its own.
//!
//! ```ignore
//! let mut broker = Broker::start();
//! broker.run(&["topic", "create", "orders"]).success();
//! broker.command(&["produce", "orders"]).stdin("one\n").run().success();
//! broker.kill();
//! broker.restart();
//! assert_eq!(broker.run(&["consume", "orders", "-e"]).success(), "one\n");
//! ```
//!
//! Every wait has a deadline, every process dies with its handle, and a failing test shows the
//! broker's log.

// Not every test module uses every helper.
#![allow(dead_code, unused_imports)]

mod broker;
mod command;
mod http;
mod wait;

pub use broker::{Broker, own_loopback_ip};
pub use command::{Command, Output, Running, binary, tidelog};
pub use http::{Answer, Http};
pub use wait::{DEADLINE, eventually, eventually_async};

/// Settings under which a few requests or replies fill their pools.
pub const TINY_POOLS: [&str; 3] =
    ["limits.batch_bytes=512KiB", "memory.requests=512KiB", "memory.replies=512KiB"];
/// What the broker logs when it closes a peer for the memory that it holds.
pub const CLOSED_AS_STUCK: &str = "closed connections that were stuck";

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, words: &str) {
    assert!(text.as_ref().contains(words), "no {words:?} in {:?}", text.as_ref());
}

/// A number from the environment, by which a test is made longer or repeated.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}
