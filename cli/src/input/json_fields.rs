//! Makes a record of one JSON value, with the key and the event time that its fields give.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::IgnoredAny;

use super::chunk::{Output, Record};
use super::json_path;
use super::messages::{EXCERPT_CHARS, ZERO_BYTES, excerpt, suggest_field};
use super::options::Options;
use super::time_field::TimeField;

pub const USE_JSON_FORMAT: &str = "for a record from each element of an array, give --format json";

pub struct JsonFields<'a, 'o> {
    key_field: Option<&'a str>,
    time_field: Option<&'a mut TimeField<'o>>,
    has_null_key: bool,
}

impl<'a, 'o> JsonFields<'a, 'o> {
    pub fn new(options: &'a Options, time_field: Option<&'a mut TimeField<'o>>) -> Self {
        JsonFields { key_field: options.key_field.as_deref(), time_field, has_null_key: false }
    }

    /// Checks `json` and makes its record. `key` is used if no field gives one.
    pub fn push(&mut self, key: Option<&str>, json: &str, out: &mut Output) -> Result<()> {
        let mut key = key.map(Cow::from);
        // Looking for a field checks the whole value. -Z makes a tombstone of an empty one.
        if let Some(path) = self.key_field {
            key = field(json, path)?;
            if key.is_none() && !std::mem::replace(&mut self.has_null_key, true) {
                out.warn(format_args!("where {} is null, a record has no key", excerpt(path)));
            }
        } else if self.time_field.is_none() && !json.is_empty() {
            serde_json::from_str::<IgnoredAny>(json).map_err(|error| not_json(json, &error))?;
        }
        let event_time = match &mut self.time_field {
            Some(time) => time.read(field(json, time.name)?.as_deref(), out)?,
            None => None,
        };
        let (key, value) = (key.as_deref().map(str::as_bytes), Some(json.as_bytes()));
        out.push(Record { key, value, event_time, ..Record::default() })
    }
}

/// The error for a line that could not be parsed.
pub fn not_json(line: &str, error: &serde_json::Error) -> anyhow::Error {
    // serde_json counts lines too, but it is given one at a time.
    let mut why = error.to_string().replace(" at line 1 column ", " at column ");
    // The excerpt of a long line may stop short of the fault.
    if line.len() > EXCERPT_CHARS && error.is_syntax() {
        why += &format!(", near {}", excerpt_near(line, error.column()));
    }
    let fix = match line.trim() {
        _ if line.contains('\0') => ZERO_BYTES,
        "[" => USE_JSON_FORMAT,
        "{" => "for values that take several lines, give --format json",
        start if start.starts_with('[') && !error.is_syntax() => USE_JSON_FORMAT,
        _ if error.is_data() => "write it as `tidelog consume --json` does",
        _ => "mend the line, or store any text with --format lines",
    };
    let what = if error.is_data() { "a record" } else { "one JSON value" };
    anyhow!("{} is not {what} ({why}); {fix}", excerpt(line))
}

/// An excerpt of `line` that starts a little before the byte at `column`.
pub fn excerpt_near(line: &str, column: usize) -> String {
    const LEAD_BYTES: usize = 20;
    excerpt(&line[line.floor_char_boundary(column.saturating_sub(LEAD_BYTES))..])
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
        return USE_JSON_FORMAT.to_owned();
    }
    let mut paths = Vec::new();
    collect(&value, "", &mut paths);
    suggest_field(path, &paths)
}
