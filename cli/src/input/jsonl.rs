//! The formats that have a JSON value on each line. `jsonl` checks the line and stores it
//! unchanged, and `records` unpacks it. Both skip blank lines.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::IgnoredAny;

use super::chunk::Output;
use super::event_time::EventTimes;
use super::lines::Separator;
use super::text::Text;
use super::{EXCERPT_CHARS, Options, Record, excerpt, json_path, suggest_field};
use crate::record_json::{self, Parsed};

pub fn read(text: Text, options: &Options, out: &mut Output) -> Result<()> {
    let separator = options.key_separator.as_deref().map(Separator::new);
    let time_field = options.time_field.as_deref();
    let mut times = time_field.map(|path| (path, EventTimes::new(path, options.time_unit)));
    let (mut count, mut is_list, mut has_null_key) = (0u64, false, false);
    text.for_each_line(out, |line, out| {
        let (mut key, json) = match &separator {
            Some(separator) => {
                let (key_end, value_start) = separator.find(line.as_bytes())?;
                (Some(Cow::from(&line[..key_end])), &line[value_start..])
            }
            None => (None, line),
        };
        // Looking for a field checks the whole line. An empty value is for -Z to make a tombstone of.
        if let Some(path) = &options.key_field {
            key = field(json, path)?;
            if key.is_none() && !std::mem::replace(&mut has_null_key, true) {
                out.warn(format_args!("where {} is null, a record has no key", excerpt(path)));
            }
        } else if times.is_none() && !json.is_empty() {
            serde_json::from_str::<IgnoredAny>(json).map_err(|error| not_json(json, &error))?;
        }
        let event_time = match &mut times {
            Some((path, times)) => {
                Some(times.read(field(json, path)?.as_deref(), |it| out.warn(it))?)
            }
            None => None,
        };
        count += 1;
        is_list = count == 1 && json.trim_start().starts_with('[');
        let (key, value) = (key.as_deref().map(str::as_bytes), Some(json.as_bytes()));
        out.push(Record { key, value, event_time, ..Record::default() })
    })?;
    if is_list {
        out.warn_about(1, format_args!("the input is one array, and so one record; {UNPACK}"));
    }
    Ok(())
}

pub fn read_records(text: Text, out: &mut Output) -> Result<()> {
    text.for_each_line(out, |line, out| {
        let parsed = record_json::parse(line.as_bytes());
        let Parsed { key, value, event_time, partition, headers } = parsed
            .map_err(|error| error.downcast_ref().map(|it| not_json(line, it)).unwrap_or(error))?;
        let (key, value) = (key.as_deref(), value.as_deref());
        out.push(Record { key, value, event_time, partition, headers: &headers })
    })
}

const UNPACK: &str = "for a record from each item, pipe it through `jq -c '.[]'`";

fn not_json(line: &str, error: &serde_json::Error) -> anyhow::Error {
    // serde_json counts lines too, but it is given one at a time.
    let mut why = error.to_string().replace(" at line 1 column ", " at column ");
    // The excerpt of a long line may stop short of the fault.
    if line.len() > EXCERPT_CHARS && error.is_syntax() {
        const LEAD_BYTES: usize = 20;
        let start = line.floor_char_boundary(error.column().saturating_sub(LEAD_BYTES));
        why += &format!(", near {}", excerpt(&line[start..]));
    }
    let fix = match line.trim() {
        "[" => UNPACK,
        "{" => "put each value on one line, as `jq -c .` does",
        start if start.starts_with('[') && !error.is_syntax() => UNPACK,
        _ if error.is_data() => "write it as `tidelog consume --json` does",
        _ => "mend the line, or store any text with --format lines",
    };
    let what = if error.is_data() { "a record" } else { "one JSON value" };
    anyhow!("{} is not {what} ({why}); {fix}", excerpt(line))
}

/// The text at a dotted `path`: a string without its quotes, anything else as it is written, and
/// `None` for null.
fn field<'a>(json: &'a str, path: &str) -> Result<Option<Cow<'a, str>>> {
    let found = json_path::find(json, path);
    let Some(raw) = found.map_err(|error| not_json(json, &error))? else {
        bail!("{} has no field {}; {}", excerpt(json), excerpt(path), advice(json, path));
    };
    let text = Some(raw.get()).filter(|json| *json != "null").map(json_path::unquoted);
    text.transpose().ok().with_context(|| {
        format!("the field {} holds half of a surrogate pair; mend the line", excerpt(path))
    })
}

fn advice(json: &str, path: &str) -> String {
    fn collect(value: &serde_json::Value, prefix: &str, paths: &mut Vec<String>) {
        for (name, value) in value.as_object().into_iter().flatten() {
            match value.is_object() {
                true => collect(value, &format!("{prefix}{name}."), paths),
                false => paths.push(format!("{prefix}{name}")),
            }
        }
    }
    let value: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
    if value.is_array() {
        return UNPACK.to_owned();
    }
    let mut paths = Vec::new();
    collect(&value, "", &mut paths);
    suggest_field(path, &paths.iter().map(String::as_str).collect::<Vec<_>>())
}
