//! Turns a file or a pipe into records. `docs/input.md` states the rules.
//!
//! ```text
//! source     gzip                      bytes as they were before compression
//! encoding   UTF-16, a byte order mark
//! blocks     the line limit            whole lines, as many as one read brought
//! text       Windows-1252, line ends   UTF-8 with line feeds (`lines` skips this step)
//! a format   lines, jsonl, csv or records
//! chunk      records, handed on before the next read can wait
//! ```
//!
//! No step waits for more input than the next record needs, so a live pipe is never held back.
//! Input that can be read in two ways is an error, and a guess is announced by a warning.

mod blocks;
mod chunk;
mod csv;
mod encoding;
pub mod event_time;
pub mod json_path;
mod jsonl;
mod lines;
mod options;
mod source;
#[cfg(any(test, fuzzing))]
pub mod testing;
#[cfg(test)]
mod tests;
mod text;

use std::io::Read;

use anyhow::Result;

use blocks::{Blocks, LineEnds};
use chunk::Output;
pub use chunk::{Chunk, Record};
pub use options::{Format, Options};
pub use source::Source;
use text::Text;

/// The longest line or CSV row, which is also the largest batch that a broker takes by default.
const MAX_LINE_BYTES: usize = 16 << 20;
/// The longest line of `records`, where JSON's escapes can take six bytes for one.
const MAX_RECORD_LINE_BYTES: usize = 128 << 20;
/// How much of the input a message quotes.
const EXCERPT_CHARS: usize = 60;

/// Why reading stopped. Every record that begins on an earlier line has been delivered.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause:#}")]
pub struct Error {
    line: u64,
    cause: anyhow::Error,
}

/// Reads `input` to its end, blocking, and hands its records to `deliver` in order. An error from
/// `deliver` stops the reading.
pub fn read(
    input: impl Read,
    format: Format,
    options: &Options,
    mut deliver: impl FnMut(Chunk) -> Result<()>,
) -> Result<(), Error> {
    let mut out = Output::new(&mut deliver);
    let outcome = read_into(input, format, options, &mut out);
    let flushed = out.flush();
    outcome.and(flushed).map_err(|cause| Error { line: out.line, cause })
}

fn read_into(input: impl Read, format: Format, options: &Options, out: &mut Output) -> Result<()> {
    let (input, charset) = encoding::open(input, format, options.encoding)?;
    let blocks = |ends, limit| Blocks::new(input, ends, limit);
    match format {
        Format::Lines => lines::read(blocks(LineEnds::Lf, MAX_LINE_BYTES), options, out),
        Format::Jsonl => {
            let text = Text::new(blocks(LineEnds::LfOrCr, MAX_LINE_BYTES), charset);
            jsonl::read(text, options, out)
        }
        Format::Csv => {
            let text = Text::new(blocks(LineEnds::LfOrCr, MAX_LINE_BYTES), charset);
            csv::read(text, options, out)
        }
        Format::Records => {
            let text = Text::new(blocks(LineEnds::LfOrCr, MAX_RECORD_LINE_BYTES), charset);
            jsonl::read_records(text, out)
        }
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
