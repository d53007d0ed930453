//! Computing on topics: windows, joins and tables, exactly once.
//!
//! A [`Job`] reads [`Input`]s as typed [`Stream`]s, passes them through steps, and writes the results.
//!
//! ```no_run
//! use std::time::Duration;
//! use tidelog_client::stream::aggregate::{count, mean};
//! use tidelog_client::stream::{Input, Job, Time, Window};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Flight {
//!     origin: String,
//!     delay: Option<f64>,
//! }
//!
//! # async fn example(client: tidelog_client::Client) -> tidelog_client::Result<()> {
//! let minutes = |count: u64| Duration::from_secs(60 * count);
//! let job = Job::new().group("delays");
//! let hourly = job
//!     .read(Input::<Flight>::json("flights").time(Time::event(minutes(30))))
//!     .group_by(|flight| flight.origin.clone())
//!     .window("hourly", Window::tumbling(minutes(60)), (count(), mean(|it: &Flight| it.delay)));
//! hourly.closed.to_json("delays");
//! hourly.late.to_json("late-flights");
//! job.run(&client).await?;
//! # Ok(()) }
//! ```
//!
//! With a [group](Job::group), a job keeps its state in the broker, commits it together with its outputs
//! and bookmarks, and shares its work with any other copies. Without one it is a query: it runs
//! alone, and leaves nothing behind but what it writes.
//!
//! A step keeps its keys, values and aggregates as MessagePack, which is why they need `serde`. Equal keys
//! must encode alike, so a key holds no `HashMap` and no float.

// Each line uses only those below it:
//
//   job                         options, and `run`
//   run  table                  the dealings with the broker
//   input  flow  grouped        the types that a job is written in
//   step                        what windows and joins do with a record
//   engine                      watermarks, shards and their state, with no network and no clock

pub mod aggregate;
mod codec;
mod engine;
mod flow;
mod grouped;
mod input;
mod job;
mod message;
mod run;
mod step;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod window;

pub use engine::Summary;
pub use flow::Stream;
pub use grouped::{Grouped, Joined, Windows};
pub use input::{Input, Undecodable};
pub use job::Job;
pub use message::Message;
pub use table::{Table, TableBuilder};
pub use time::Time;
pub use window::{Window, Windowed, Within};

/// Any error of a job's own code.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What a step can keep, and pass to another copy of its job. Every such type has it.
pub trait Data: serde::Serialize + serde::de::DeserializeOwned + Send + 'static {}

impl<T: serde::Serialize + serde::de::DeserializeOwned + Send + 'static> Data for T {}
