//! The formats that have a JSON value on each line. `jsonl` checks the line and stores it
//! unchanged, and `records` unpacks it. Both skip blank lines.

use anyhow::Result;

use super::chunk::Output;
use super::json_fields::{JsonFields, USE_JSON_FORMAT, not_json};
use super::lines::Separator;
use super::text::Text;
use super::{Options, Record};
use crate::record_json::{self, Parsed};

pub fn read(text: Text, options: &Options, mut fields: JsonFields, out: &mut Output) -> Result<()> {
    let separator = options.key_separator.as_deref().map(Separator::new);
    let (mut count, mut is_one_array) = (0u64, false);
    text.for_each_line(out, |line, out| {
        let (key, json) = match &separator {
            Some(separator) => {
                let (key_end, value_start) = separator.find(line.as_bytes())?;
                (Some(&line[..key_end]), &line[value_start..])
            }
            None => (None, line),
        };
        count += 1;
        is_one_array = count == 1 && key.is_none() && json.trim_start().starts_with('[');
        fields.push(key, json, out)
    })?;
    if is_one_array {
        let warning = format_args!("the input is one array, and so one record; {USE_JSON_FORMAT}");
        out.warn_about(1, warning);
    }
    Ok(())
}

pub fn read_records(text: Text, out: &mut Output) -> Result<()> {
    text.for_each_line(out, |line, out| {
        let parsed = record_json::parse(line.as_bytes());
        let Parsed { key, value, event_time, append_time, partition, partition_count, headers } =
            parsed.map_err(|error| {
                error.downcast_ref().map(|it| not_json(line, it)).unwrap_or(error)
            })?;
        let (key, value) = (key.as_deref(), value.as_deref());
        out.push(Record {
            key,
            value,
            event_time,
            append_time,
            partition,
            partition_count,
            headers: &headers,
        })
    })
}
