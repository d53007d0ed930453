//! `tidelog produce`, with files as people save them.

mod compacted_copy;
mod errors;
mod files;
mod flags;
mod formats;
mod pipes;

use serde_json::Value;

use crate::harness::{Broker, Command, Output};

const FLIGHTS: &str = include_str!("../../../samples/flights.csv");
/// 2013-01-05T10:00:00Z.
const TEN_O_CLOCK: i64 = 1_357_380_000_000;

/// A topic on a broker of the test's own. Flags are given as one string, split at spaces.
struct Topic<'a> {
    broker: &'a Broker,
    name: String,
}

impl<'a> Topic<'a> {
    #[track_caller]
    fn create(broker: &'a Broker, name: &str, flags: &str) -> Topic<'a> {
        let topic = Topic { broker, name: name.to_owned() };
        topic.command("topic create", flags).run().success();
        topic
    }

    fn command(&self, verb: &str, flags: &str) -> Command {
        let line = format!("{verb} {} {flags}", self.name);
        self.broker.command(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// Standard input is a regular file here, as with `< FILE`.
    #[track_caller]
    fn produce(&self, flags: &str, input: impl AsRef<[u8]>) -> Output {
        self.command("produce", flags).stdin(input).run()
    }

    #[track_caller]
    fn produce_piped(&self, flags: &str, input: impl AsRef<[u8]>) -> Output {
        let mut produce = self.command("produce", flags).spawn();
        produce.write(input);
        produce.wait()
    }

    #[track_caller]
    fn produce_file(&self, name: &str, flags: &str, bytes: impl AsRef<[u8]>) -> Output {
        std::fs::write(self.broker.folder().join(name), bytes).unwrap();
        self.command("produce", flags).arg("--file").arg(name).run()
    }

    /// Its records by partition and offset, less the fields that a copy changes.
    #[track_caller]
    fn records(&self) -> Vec<Value> {
        let mut records = self.command("consume", "-e --json").run().json_lines();
        records.sort_by_key(|record| (record["partition"].as_u64(), record["offset"].as_u64()));
        for record in &mut records {
            record
                .as_object_mut()
                .unwrap()
                .retain(|name, _| !["topic", "append_time", "partition_count"].contains(&&**name));
        }
        records
    }

    /// One field of every record, as a JSON array.
    #[track_caller]
    fn column(&self, field: &str) -> Value {
        self.records().iter().map(|record| record[field].clone()).collect()
    }
}

#[track_caller]
fn assert_says(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in:\n{message}");
    }
}
