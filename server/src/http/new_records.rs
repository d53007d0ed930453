//! Records that come as JSON, as JSON Lines, or as one plain body. Each is encoded as it is parsed, so
//! a request takes about twice its size whatever it holds.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tidelog_broker::{PartitionedRecords, Topic};
use tidelog_protocol::{Result, Timestamp};

use super::reply::invalid;
use super::request::text_of;

const MAX_RECORDS: u32 = 100_000;
/// The longest JSON of one record's headers, which take more memory once they are parsed.
const MAX_HEADERS_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    key: Option<String>,
    partition: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Json,
    Lines,
    Value,
}

/// Spreads the records in `bytes` over the topic's partitions.
pub fn parse(
    bytes: &[u8],
    form: Form,
    options: Options,
    topic: &Topic,
    now: Timestamp,
) -> Result<PartitionedRecords> {
    let (spread, partition_count) = (PartitionedRecords::over(topic), topic.def.partitions());
    let mut sink = Sink { spread, partition_count, now, options };
    sink.take_body(bytes, form).map(|()| sink.spread)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record, such as {\"value\": \"hello\"}")]
struct NewRecord<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "present")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
    partition: Option<u32>,
    /// The partition count of the topic that the record was read from.
    partition_count: Option<u32>,
    #[serde(borrow)]
    event_time: Option<&'a RawValue>,
    // A fetched record has these fields too, and may be sent back as it is.
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    #[serde(default, rename = "append_time")]
    _append_time: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewHeader<'a> {
    key: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    #[serde(borrow)]
    records: &'a RawValue,
}

/// Whether `body` is an object whose only field is a list called `records`.
pub fn is_envelope(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"{")
        && serde_json::from_slice::<Envelope>(body)
            .is_ok_and(|it| it.records.get().starts_with('['))
}

/// Tells a field that is `null` from one that is missing.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// The bytes to store: a string's text, any other JSON as it was written, or the decoded base64.
fn bytes_of<'a>(
    name: &str,
    json: Option<&'a RawValue>,
    base64: Option<String>,
) -> Result<Option<Cow<'a, [u8]>>, String> {
    match (json.map(RawValue::get).filter(|it| *it != "null"), base64) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_base64`; keep one")),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map(|it| Some(it.into()))
            .map_err(|_| format!("its `{name}_base64` is not base64")),
        (Some(json), None) if json.starts_with('"') => serde_json::from_str::<String>(json)
            .map(|it| Some(it.into_bytes().into()))
            .map_err(|_| format!("its `{name}` has half of a surrogate pair")),
        (Some(json), None) => Ok(Some(json.as_bytes().into())),
    }
}

/// The parser's message without its line and column, which count from the start of one record.
fn without_location(error: serde_json::Error) -> String {
    let location = format!(" at line {} column {}", error.line(), error.column());
    let message = error.to_string();
    let why = message.strip_suffix(&location).unwrap_or(&message);
    if error.is_syntax() { format!("it is not JSON ({why})") } else { why.to_owned() }
}

struct Sink {
    spread: PartitionedRecords,
    partition_count: u32,
    now: Timestamp,
    options: Options,
}

impl Sink {
    fn take_body(&mut self, bytes: &[u8], form: Form) -> Result<()> {
        let key = self.options.key.as_ref().map(String::as_bytes);
        if form == Form::Value {
            let partition = self.options.partition;
            self.spread.push(partition, self.now, [key, Some(bytes)], std::iter::empty());
            return Ok(());
        }
        if key.is_some() {
            return Err(invalid(
                "`key` in the query is for a body that is one value; give each record its own",
            ));
        }
        let text = text_of(bytes)?;
        let outcome = match form {
            Form::Lines => (1..)
                .zip(text.lines())
                .filter(|(_, it)| !it.trim().is_empty())
                .try_for_each(|(number, line)| {
                    self.take(line).map_err(|why| format!("line {number} cannot be used: {why}"))
                }),
            _ => self.take_json(&text),
        };
        outcome.map_err(|why| invalid(format!("{why}; no record was stored")))
    }

    fn take_json(&mut self, text: &str) -> Result<(), String> {
        let whole: &RawValue = serde_json::from_str(text).map_err(|why| {
            format!(
                "the body is not JSON: {why}; for a record on each line, send application/x-ndjson"
            )
        })?;
        let is_object = whole.get().starts_with('{');
        match serde_json::from_str::<Envelope>(whole.get()).ok().filter(|_| is_object) {
            None if !whole.get().starts_with('[') => self.take(whole.get()).map_err(|why| {
                format!("the body is no record: {why}; to store other JSON, put it in `value`, or send it as text/plain")
            }),
            envelope => envelope.map_or(whole, |it| it.records).deserialize_seq(self).map_err(without_location),
        }
    }

    fn take(&mut self, json: &str) -> Result<(), String> {
        if self.spread.count() == MAX_RECORDS {
            return Err(format!("a request has at most {MAX_RECORDS} records"));
        }
        // An array could otherwise pass for a record's fields in order.
        if !json.trim_start().starts_with('{') {
            return Err(r#"a record is an object, such as {"value": "hello"}"#.to_owned());
        }
        let mut parser = serde_json::Deserializer::from_str(json);
        let record = NewRecord::deserialize(&mut parser).map_err(without_location)?;
        parser.end().map_err(|_| {
            "more follows the record; `curl -d` drops line ends, and `--data-binary` keeps them"
        })?;
        if record.value.is_none() && record.value_base64.is_none() {
            return Err("it has no `value`, which is null for a tombstone".to_owned());
        }
        let headers = record.headers.map_or("[]", RawValue::get);
        if headers.len() > MAX_HEADERS_BYTES {
            return Err(format!("its headers have more than {MAX_HEADERS_BYTES} bytes"));
        }
        let headers: Vec<NewHeader> = serde_json::from_str(headers)
            .map_err(|why| format!("in its headers, {}", without_location(why)))?;
        let headers = headers
            .into_iter()
            .map(|it| Ok((it.key, bytes_of("value", it.value, it.value_base64)?)));
        let headers = headers.collect::<Result<Vec<_>, String>>()?;
        let wrong_time = |given: &str| {
            format!(
                "its `event_time`, {given:.40}, is not a whole number of milliseconds since 1970"
            )
        };
        let event_time = record
            .event_time
            .map(|it| it.get().parse().map_err(|_| wrong_time(it.get())))
            .transpose()?;
        let key = bytes_of("key", record.key, record.key_base64)?;
        let value = bytes_of("value", record.value, record.value_base64)?;
        // In a topic with another number of partitions, producers put this key somewhere else.
        let is_alike = record.partition_count.is_none_or(|it| it == self.partition_count);
        self.spread.push(
            record.partition.filter(|_| is_alike).or(self.options.partition),
            event_time.map_or(self.now, Timestamp),
            [key.as_deref(), value.as_deref()],
            headers.iter().map(|(key, value)| (key.as_str(), value.as_deref())),
        );
        Ok(())
    }
}

/// Takes each record of an array in turn.
impl<'de> Visitor<'de> for &mut Sink {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(record) = array.next_element::<&RawValue>()? {
            let index = self.spread.count();
            self.take(record.get()).map_err(|why| {
                de::Error::custom(format!("record {index} cannot be used: {why}"))
            })?;
        }
        Ok(())
    }
}
