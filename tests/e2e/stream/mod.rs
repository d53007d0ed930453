//! Stream jobs and tables against the real broker: through the library, and as `tidelog window`.

mod group;
mod jobs;
mod kills;
mod stored;
mod tables;
mod throttle;
mod totals;
mod window;

use serde_json::{Value, json};

use crate::cli::Shell;
use crate::harness::Broker;

/// A window's start, end, key and count.
type Count = (i64, i64, String, u64);

/// A broker with these topics, each with as many partitions.
fn broker_with(topics: &str, partitions: u32) -> Broker {
    let broker = Broker::start();
    topics
        .split(' ')
        .for_each(|topic| drop(broker.ok(&format!("topic create {topic} -p {partitions}"))));
    broker
}

/// Stores events in the topic `in`, each with a key and an event time, which is also its value.
fn put(broker: &Broker, partition: u32, events: &[(&str, i64)]) {
    let record = |(key, time): &(&str, i64)| json!({"partition": partition, "key": key, "event_time": time, "value": time.to_string()});
    broker.put("in", events.iter().map(record));
}

fn values(broker: &Broker, topic: &str) -> Vec<Value> {
    broker.sh("consume -e").arg(topic).run().json_lines()
}

/// What `consume` prints with these flags, sorted.
fn lines(broker: &Broker, flags: &str) -> Vec<String> {
    let mut lines =
        Vec::from_iter(broker.ok(&format!("consume -e {flags}")).lines().map(String::from));
    lines.sort();
    lines
}

fn counts(windows: Vec<Value>) -> Vec<Count> {
    let count =
        |it: Value| serde_json::from_value(json!([it["start"], it["end"], it["key"], it["count"]]));
    let mut counts: Vec<Count> = windows.into_iter().map(count).collect::<Result<_, _>>().unwrap();
    counts.sort();
    counts
}

fn count(start: i64, end: i64, key: &str, count: u64) -> Count {
    (start, end, key.into(), count)
}
