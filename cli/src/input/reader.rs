//! One pass over the input, through the steps that its format needs.

use std::io::Read;

use anyhow::Result;

use super::blocks::{Blocks, Boundary, MAX_LINE_BYTES, MAX_RECORD_LINE_BYTES};
use super::chunk::Output;
use super::json_fields::JsonFields;
use super::options::{Format, Options};
use super::text::Text;
use super::time_field::TimeField;
use super::{csv, encoding, json, jsonl, lines, records};

/// Reads one input, and keeps what its survey finds for the second pass.
pub struct Reader<'a> {
    format: Format,
    options: &'a Options,
    time_field: Option<TimeField<'a>>,
    table: Option<csv::Table>,
    json_start: json::Expect,
}

impl<'a> Reader<'a> {
    pub fn new(format: Format, options: &'a Options) -> Reader<'a> {
        let time_field = options.time_field.as_deref();
        let time_field =
            time_field.map(|name| TimeField::new(name, options.time_unit, options.date_order));
        Reader { format, options, time_field, table: None, json_start: json::Expect::ArrayOrValue }
    }

    /// Whether the meaning of a record can depend on those after it.
    pub fn needs_survey(&self) -> bool {
        self.format == Format::Csv || self.time_field.is_some()
    }

    /// Reads `input` from its start. `out` tells whether this is the survey.
    pub fn pass(&mut self, input: impl Read, out: &mut Output) -> Result<()> {
        let (options, time_field) = (self.options, self.time_field.as_mut());
        let input = encoding::open(input, self.format != Format::Lines, options.encoding)?;
        let (boundary, limit) = match self.format {
            Format::Lines => (Boundary::Lf, MAX_LINE_BYTES),
            Format::Jsonl | Format::Csv => (Boundary::LfOrCr, MAX_LINE_BYTES),
            Format::Json => (Boundary::JsonToken, MAX_LINE_BYTES),
            Format::Records => (Boundary::LfOrCr, MAX_RECORD_LINE_BYTES),
        };
        let blocks = Blocks::new(input, boundary, limit);
        match self.format {
            Format::Lines => lines::read(blocks, options, out),
            Format::Jsonl => {
                jsonl::read(Text::new(blocks), options, JsonFields::new(options, time_field), out)
            }
            Format::Json => {
                let fields = JsonFields::new(options, time_field);
                json::read(Text::new(blocks), &mut self.json_start, fields, out)
            }
            Format::Csv => csv::read(Text::new(blocks), options, &mut self.table, time_field, out),
            Format::Records => Text::new(blocks).for_each_line(out, records::read_line),
        }
    }

    /// Ends the survey. Fails if it has left something with two readings.
    pub fn end_survey(&mut self, out: &mut Output) -> Result<()> {
        if let Some(time_field) = &mut self.time_field {
            time_field.end_survey(out)?;
        }
        self.table.as_mut().map_or(Ok(()), |table| table.end_survey(out))
    }
}
