//! Jobs against a broker that is a few vectors, so that the test picks the order, the time and the crashes.

mod alignment;
mod joins;
mod properties;
mod rig;
mod time;
mod windows;

use std::time::Duration;

use crate::{Stream, Time};
use rig::{Job, Rig};

/// A key and a number.
type Event = (String, i64);

fn ms(count: i64) -> Duration {
    Duration::from_millis(count as u64)
}

fn events(job: &Job, topic: &str, time: Time) -> Stream<Event> {
    job.read(topic, Some(time))
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
