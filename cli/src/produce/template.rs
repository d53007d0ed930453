//! The flags that apply to every record, whatever the input says.

use std::ffi::OsString;

use tidelog_client::{NewRecord, Timestamp};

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
