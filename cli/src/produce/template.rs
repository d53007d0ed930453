//! The flags that apply to every record, whatever the input says.

use std::ffi::OsString;

use tidelog_client::queue_headers::{DELAY, DELIVER_AT, TTL};
use tidelog_client::{NewRecord, Timestamp};
use tidelog_config::{time, units};

use super::target::Target;
use crate::input::Record;

pub type Header<'a> = (&'a str, Option<&'a [u8]>);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Records")]
pub struct Template {
    /// Send every record to this partition [default: by its key, or any]
    #[arg(short, long, value_name = "N")]
    pub partition: Option<u32>,

    /// Give every record this key
    #[arg(short, long, conflicts_with_all = ["key_separator", "key_field"])]
    key: Option<OsString>,

    /// Add this header to every record; may be repeated
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,

    /// Have queues hold each record back for this long after it is stored
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    delay: Option<String>,

    /// Have queues hold each record back until this time, such as 2030-01-05T10:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time_text, conflicts_with = "delay")]
    deliver_at: Option<String>,

    /// Have queues deliver each record only for this long after it is stored
    #[arg(long, value_name = "DURATION", value_parser = duration_text)]
    ttl: Option<String>,

    /// Send an empty value as null, which deletes its key from a compacted topic
    #[arg(short = 'Z', long)]
    tombstones: bool,
}

impl Template {
    /// What to send for `record`. Its headers are gathered in `headers`.
    #[inline]
    pub fn fill<'a: 'b, 'b>(
        &'a self,
        target: &'a Target,
        record: Record<'a>,
        now: Timestamp,
        headers: &'b mut Vec<Header<'a>>,
    ) -> NewRecord<'b> {
        headers.clear();
        headers.extend(record.headers.iter().map(|(name, value)| (&**name, value.as_deref())));
        headers.extend(self.headers.iter().map(|(name, value)| (&**name, Some(value.as_bytes()))));
        for (name, value) in
            [(DELAY, &self.delay), (DELIVER_AT, &self.deliver_at), (TTL, &self.ttl)]
        {
            headers.extend(value.as_ref().map(|value| (name, Some(value.as_bytes()))));
        }

        let mut new = NewRecord::new(&target.topic.name).headers(headers);
        new.key = self.key.as_ref().map(|key| key.as_encoded_bytes()).or(record.key);
        new.value = record.value.filter(|value| !(self.tombstones && value.is_empty()));
        new.partition = self.partition.or(target.partition_of(record.origin));
        new.event_time(record.event_time.map_or(now, Timestamp))
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write a header as KEY=VALUE, such as source=import"),
    }
}

fn duration_text(text: &str) -> Result<String, units::UnitError> {
    units::parse_duration(text).map(units::format_duration)
}

/// A position's `@` is allowed too, since a time is written with it everywhere else.
fn time_text(text: &str) -> Result<String, &'static str> {
    let text = text.strip_prefix('@').unwrap_or(text);
    time::parse(text).map(|_| text.to_owned()).ok_or(
        "a time is 2030-01-05T10:00:00Z, which is in UTC if it names no offset, or seconds or milliseconds since 1970",
    )
}
