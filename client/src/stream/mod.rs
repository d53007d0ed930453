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

// The types that a job is written in, and its engine, are in the crate `tidelog-streams`. This module
// adds what needs a broker: decoding records, running a job, and keeping a table up to date.

mod decode;
mod input;
mod job;
mod run;
mod table;

pub use input::{Input, Undecodable};
pub use job::Job;
pub use table::{Table, TableBuilder};
#[doc(inline)]
pub use tidelog_streams::{
    Data, Failure, Grouped, Joined, Message, Stream, Summary, TableView, Time, Window, Windowed,
    Windows, Within, aggregate,
};
