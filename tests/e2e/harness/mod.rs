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
mod wait;

pub use broker::Broker;
pub use command::{Command, Output, Running, tidelog};
pub use wait::{DEADLINE, eventually, eventually_async};
