//! The formats that have a JSON value on each line. `jsonl` checks the line and stores it
//! unchanged, and `records` unpacks it. Both skip blank lines.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::chunk::Output;
use super::event_time::EventTimes;
use super::lines::Separator;
use super::text::Text;
use super::{Options, Record, excerpt, same_name, suggest_field};
use crate::record_json;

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
            Some((path, times)) => Some(times.read(field(json, path)?.as_deref(), out)?),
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
        let record =
            record_json::parse(line.as_bytes()).map_err(|error| match error.downcast_ref() {
                Some(error) => not_json(line, error),
                None => error,
            })?;
        out.push(Record {
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            event_time: record.event_time,
            partition: record.partition,
            headers: &record.headers,
        })
    })
}

const UNPACK: &str = "for a record from each item, pipe it through `jq -c '.[]'`";

fn not_json(line: &str, error: &serde_json::Error) -> anyhow::Error {
    // serde_json counts lines too, but it is given one at a time.
    let why = error.to_string().replace(" at line 1 column ", " at column ");
    let (what, fix) = match line.trim() {
        start if start.starts_with('[') && (start == "[" || !error.is_syntax()) => ("", UNPACK),
        _ if error.is_data() => ("a record", "write it as `tidelog consume --json` does"),
        "{" => ("", "put each value on one line, as `jq -c .` does"),
        _ => ("", "mend the line, or store any text with --format lines"),
    };
    let what = if what.is_empty() { "one JSON value" } else { what };
    anyhow!("{} is not {what} ({why}); {fix}", excerpt(line))
}

/// The text at a dotted `path`: a string without its quotes, anything else as it is written, and
/// `None` for null. If nothing has exactly that path, letter case is ignored.
fn field<'a>(json: &'a str, path: &str) -> Result<Option<Cow<'a, str>>> {
    let search = |matches| {
        let mut parser = serde_json::Deserializer::from_str(json);
        let found = Search { path, matches }.deserialize(&mut parser)?;
        parser.end().map(|()| found)
    };
    let found = match search(|a, b| a == b) {
        Ok(None) => search(same_name),
        outcome => outcome,
    };
    let Some(raw) = found.map_err(|error| not_json(json, &error))? else {
        bail!("{} has no field {}; {}", excerpt(json), excerpt(path), advice(json, path));
    };
    Ok(match raw.get() {
        "null" => None,
        text if !text.starts_with('"') => Some(text.into()),
        text if !text.contains('\\') => Some(text[1..text.len() - 1].into()),
        text => Some(Cow::Owned(serde_json::from_str(text).ok().with_context(|| {
            format!("the field {} holds half of a surrogate pair; mend the line", excerpt(path))
        })?)),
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

/// Walks a value in place and yields what lies at `path`. Of repeated names the last counts.
#[derive(Clone, Copy)]
struct Search<'p> {
    path: &'p str,
    matches: fn(&str, &str) -> bool,
}

/// What a member's name or an item's index means to a search.
enum Step<'p> {
    Found,
    Into(Search<'p>),
    Past,
}

impl<'p> Search<'p> {
    /// A name may itself hold dots, as `log.level` often does.
    fn step(self, name: &str) -> Step<'p> {
        if (self.matches)(self.path, name) {
            return Step::Found;
        }
        match self.path.split_at_checked(name.len()) {
            Some((start, rest)) if rest.starts_with('.') && (self.matches)(start, name) => {
                Step::Into(Search { path: &rest[1..], ..self })
            }
            _ => Step::Past,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Step<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
        match self {
            Step::Found => serde::Deserialize::deserialize(value).map(Some),
            Step::Into(search) => search.deserialize(value),
            Step::Past => value.deserialize_ignored_any(IgnoredAny).map(|_| None),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
        value.deserialize_any(self)
    }
}

/// Nothing lies inside a value that is neither an object nor an array.
macro_rules! nothing_inside {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self::Value, E> {
            Ok(None)
        }
    )*};
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Name(name)) = members.next_key()? {
            found = members.next_value_seed(self.step(&name))?.or(found);
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let name = self.path.split('.').next().unwrap_or_default();
        let (wanted, mut found) = (name.parse::<usize>().ok(), None);
        for index in 0.. {
            let step = if wanted == Some(index) { self.step(name) } else { Step::Past };
            let Some(item) = items.next_element_seed(step)? else { break };
            found = item.or(found);
        }
        Ok(found)
    }

    nothing_inside!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}

/// A member's name, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
