//! Turns a file or a pipe into records. `docs/input.md` states the rules.
//!
//! ```text
//! source     gzip                    bytes as they were before compression
//! encoding   a byte order mark       UTF-8
//! blocks     the line limit          whole lines, as many as one read brought
//! text       a check of the UTF-8    (`lines` skips this step)
//! a format   lines, jsonl, json, csv or records
//! chunk      records, handed on before the next read can wait
//! ```
//!
//! The input goes through these steps twice, as `survey` explains. In the second pass, no step
//! waits for more input than the next record needs, so a live pipe is not held back. Input that can
//! be read in two ways is an error that names the flag which settles it.

mod blocks;
mod chunk;
mod csv;
mod encoding;
pub mod event_time;
mod json;
mod json_fields;
pub mod json_path;
mod jsonl;
mod lines;
mod options;
mod source;
mod survey;
#[cfg(any(test, fuzzing))]
pub mod testing;
#[cfg(test)]
mod tests;
mod text;
mod time_field;

use std::io::{self, Read};

use anyhow::Result;

use blocks::{Blocks, Boundary};
use chunk::Output;
pub use chunk::{Chunk, Record};
use json_fields::JsonFields;
pub use options::{Format, Options};
pub use source::Source;
pub use survey::{read_file, read_pipe};
use text::Text;
use time_field::TimeField;

/// The longest line or CSV row, which is also the largest batch that a broker takes by default.
const MAX_LINE_BYTES: usize = 16 << 20;
/// The longest line of `records`, where JSON's escapes can take six bytes for one.
const MAX_RECORD_LINE_BYTES: usize = 128 << 20;
/// How much of the input a message quotes.
const EXCERPT_CHARS: usize = 60;
/// Advice for a first line with zero bytes, which is how UTF-16 without a byte order mark looks.
const ZERO_BYTES: &str =
    "zero bytes suggest UTF-16, so give --encoding utf-16le or --encoding utf-16be";

/// Why reading stopped. No record that begins on a later line has been delivered.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause:#}")]
pub struct Error {
    line: u64,
    cause: anyhow::Error,
}

/// A failure before the first line has been read.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error { line: 1, cause: error.into() }
    }
}

/// Reads one input, and keeps what its survey finds for the second pass.
struct Reader<'a> {
    format: Format,
    options: &'a Options,
    time_field: Option<TimeField<'a>>,
    table: Option<csv::Table>,
    json_start: json::Expect,
}

impl<'a> Reader<'a> {
    fn new(format: Format, options: &'a Options) -> Reader<'a> {
        let (time_field, json_start) = (TimeField::new(options), json::Expect::ArrayOrValue);
        Reader { format, options, time_field, table: None, json_start }
    }

    /// Whether the meaning of a record can depend on those after it.
    fn needs_survey(&self) -> bool {
        self.format == Format::Csv || self.time_field.is_some()
    }

    /// Reads `input` from its start. `out` tells whether this is the survey.
    fn pass(&mut self, input: impl Read, out: &mut Output) -> Result<()> {
        let (options, time_field) = (self.options, self.time_field.as_mut());
        let input = encoding::open(input, self.format, options.encoding)?;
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
            Format::Records => jsonl::read_records(Text::new(blocks), out),
        }
    }

    /// Ends the survey. Fails if it has left something with two readings.
    fn settle(&mut self, out: &mut Output) -> Result<()> {
        if let Some(time_field) = &mut self.time_field {
            time_field.settle(out)?;
        }
        self.table.as_mut().map_or(Ok(()), |table| table.settle(out))
    }
}

/// A piece of the input as a message shows it: quoted, escaped and short.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((cut, _)) => format!("\"{}...\"", crate::escape::line(&text[..cut])),
        None => format!("\"{}\"", crate::escape::line(text)),
    }
}

/// Whether two names differ at most in letter case.
fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// Ends a message about a field that is not among `names` with the likeliest one, or else a list.
fn suggest_field(wanted: &str, names: &[&str]) -> String {
    const MAX_LISTED: usize = 12;
    let likeness = |name: &&str| strsim::jaro_winkler(&wanted.to_lowercase(), &name.to_lowercase());
    match names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.85 => format!("did you mean {}?", excerpt(nearest)),
        Some(_) => {
            let listed: Vec<_> = names.iter().take(MAX_LISTED).map(|name| excerpt(name)).collect();
            let more = if names.len() > MAX_LISTED { " and more" } else { "" };
            format!("it has {}{more}", listed.join(", "))
        }
        None => "it has none".to_owned(),
    }
}
