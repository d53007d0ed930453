//! Takes from a record just what the command needs: its key, its time and some fields.

use std::borrow::Cow;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow};
use serde_bytes::ByteBuf;
use tidelog_client::{Record, Timestamp};

use super::aggregates::Sample;
use super::args::Args;
use crate::exit;
use crate::input::event_time::{EventTimes, Unit};
use crate::input::{excerpt, json_path};

pub type Key = Option<ByteBuf>;

struct Field {
    path: String,
    is_seen: AtomicBool,
}

enum By {
    Nothing,
    Key,
    Field(Field),
}

pub struct Sampler {
    by: By,
    time: Option<(Field, Option<Unit>)>,
    numbers: Vec<Field>,
    texts: Vec<Field>,
    keeps_records: bool,
    warning: Once,
}

impl Sampler {
    pub fn new(args: &Args) -> Sampler {
        let field = |path| Field { path, is_seen: AtomicBool::new(false) };
        Sampler {
            by: match args.by.as_deref() {
                None => By::Nothing,
                Some("key") => By::Key,
                Some(path) => By::Field(field(path.into())),
            },
            time: args.time_field.clone().map(|path| (field(path), args.time_unit)),
            numbers: args.aggregates.numbers().into_iter().map(field).collect(),
            texts: args.aggregates.texts().into_iter().map(field).collect(),
            keeps_records: args.late_to.is_some(),
            warning: Once::new(),
        }
    }

    pub fn take(&self, record: &Record) -> Result<(Option<Timestamp>, Key, Sample)> {
        let key = match &self.by {
            By::Nothing => None,
            By::Key => record.key().map(ByteBuf::from),
            By::Field(field) => field.text(record)?.map(|text| ByteBuf::from(text.into_owned())),
        };
        let texts = self.texts.iter().map(|field| Ok(field.text(record)?.map(Cow::into_owned)));
        let sample = Sample {
            numbers: self
                .numbers
                .iter()
                .map(|field| field.number(record))
                .collect::<Result<_>>()?,
            texts: texts.collect::<Result<_>>()?,
            record: self.keeps_records.then(|| Box::new(record.into())),
        };
        Ok((self.time(record)?, key, sample))
    }

    /// Returns `None` for a tombstone, which has no field to take the time from.
    fn time(&self, record: &Record) -> Result<Option<Timestamp>> {
        let Some((field, unit)) = &self.time else { return Ok(Some(record.event_time())) };
        if record.value().is_none() {
            return Ok(None);
        }
        let text = field
            .text(record)?
            .with_context(|| format!("it has no time in {}", excerpt(&field.path)))?;
        // No state is kept between records, so that a replay reads each time in the same way.
        let time = EventTimes::new(&field.path, *unit).read(Some(&text), |warning| {
            self.warning.call_once(|| exit::note(format_args!("warning: {warning}")));
        });
        time.map(|millis| Some(Timestamp(millis)))
    }

    /// The fields that no record has had, which may be misspelt.
    pub fn unseen(&self) -> impl Iterator<Item = &str> {
        let by = if let By::Field(field) = &self.by { Some(field) } else { None };
        let fields = by.into_iter().chain(&self.numbers).chain(&self.texts);
        fields.filter(|field| !field.is_seen.load(Relaxed)).map(|field| &*field.path)
    }
}

impl Field {
    /// Returns the field's JSON, unless it is missing or null, or the record is a tombstone.
    fn json<'a>(&self, record: &'a Record) -> Result<Option<&'a str>> {
        let Some(value) = record.value() else { return Ok(None) };
        let json = str::from_utf8(value).context("its value is not text, so it has no fields")?;
        let found = json_path::find(json.trim_start_matches('\u{feff}'), &self.path)
            .map_err(|why| anyhow!("its value {} is not JSON: {why}", excerpt(json)))?;
        if found.is_some() {
            self.is_seen.store(true, Relaxed);
        }
        Ok(found.map(|raw| raw.get()).filter(|json| *json != "null"))
    }

    /// A string without its quotes, or anything else as it is written.
    fn text<'a>(&self, record: &'a Record) -> Result<Option<Cow<'a, str>>> {
        Ok(self.json(record)?.map(json_path::unquoted).transpose()?)
    }

    fn number(&self, record: &Record) -> Result<Option<f64>> {
        let parse = |json: &str| {
            let number = json.parse().ok().filter(|it: &f64| it.is_finite());
            number.with_context(|| {
                let text = json_path::unquoted(json).unwrap_or(json.into());
                let kind =
                    if json.starts_with('"') { "text, not a number" } else { "not a number" };
                format!("{} in the field {} is {kind}", excerpt(&text), excerpt(&self.path))
            })
        };
        self.json(record)?.map(parse).transpose()
    }
}
