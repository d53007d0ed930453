//! A record as one line of JSON, which `consume --json` writes and `produce --format records` reads.
//!
//! ```text
//! {"topic":"t","partition":0,"offset":7,"event_time":1,"append_time":2,
//!  "key":"k","value":null,"value_base64":"/w==","headers":[{"key":"h","value":null}],
//!  "partition_count":3}
//! ```
//!
//! Keys and values are strings or `null`. Bytes that are not UTF-8 go in `key_base64` or
//! `value_base64`, and the plain field is then `null`.

mod read;
mod write;

pub use read::{Parsed, parse};
pub use write::write;
