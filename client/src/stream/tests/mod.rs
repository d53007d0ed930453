//! Jobs against a broker that is a few vectors, so that the test picks the order, the time and the crashes.

mod joins;
mod pace;
mod properties;
mod rig;
mod time;
mod windows;

use std::time::Duration;

use super::{Input, Job, Stream, Time};
use rig::Rig;

/// A key and a number.
type Event = (String, i64);

fn ms(count: i64) -> Duration {
    Duration::from_millis(count as u64)
}

fn events(job: &Job, topic: &str, time: Time) -> Stream<Event> {
    job.read(Input::json(topic).time(time))
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
