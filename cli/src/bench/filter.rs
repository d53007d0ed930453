//! `tidelog bench filter`: the same condition, in the broker or in the client.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use tidelog_client::{Client, Position, Source};

use super::report::{Latencies, Report};

#[derive(clap::Args)]
pub struct Args {
    /// A topic of JSON objects
    topic: String,
    /// A field that holds a number
    #[arg(long, value_name = "NAME")]
    field: String,
    /// Pick the records in which it is greater than this
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    above: f64,
    /// Fetch every record, and pick them here
    #[arg(long)]
    in_client: bool,
}

pub async fn run(client: &Client, args: &Args) -> Result<Report> {
    let Args { topic, field, above, in_client } = args;
    let mut consumer = client.consumer().subscribe(Source::topic(topic).until(Position::End));
    if !in_client {
        consumer = consumer.filter(format!("value[{}] > {above}", serde_json::json!(field)));
    }
    let mut consumer = consumer.build().await?;
    let (start, mut gaps, mut records, mut bytes) = (Instant::now(), Latencies::default(), 0, 0);
    let mut last = start;
    while let Some(record) = consumer.next().await.transpose()? {
        let value = record.value().unwrap_or_default();
        if !in_client || number_in(value, field) > Some(*above) {
            (records, bytes) = (records + 1, bytes + value.len() as u64);
            gaps.add(std::mem::replace(&mut last, Instant::now()).elapsed());
        }
    }
    ensure!(records > 0, "no record of topic {topic:?} has a {field:?} above {above}");
    Ok(Report::new(records, bytes, start.elapsed(), "waited", gaps))
}

/// Reads one number from an object, with the same work as a derived `Deserialize` of that one
/// field.
fn number_in(json: &[u8], field: &str) -> Option<f64> {
    serde_json::Deserializer::from_slice(json).deserialize_map(Field(field)).ok()?
}

struct Field<'a>(&'a str);

impl<'de> Visitor<'de> for Field<'_> {
    type Value = Option<f64>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Option<f64>, A::Error> {
        let mut found = None;
        while let Some(name) = object.next_key::<&str>()? {
            if name == self.0 {
                found = object.next_value()?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}
