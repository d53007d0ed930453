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
//! be read in two ways is an error, whose message names the flag that decides between them.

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
mod messages;
mod options;
mod reader;
mod records;
mod source;
mod survey;
#[cfg(any(test, fuzzing))]
pub mod testing;
#[cfg(test)]
mod tests;
mod text;
mod time_field;

pub use chunk::{Chunk, Error, Origin, Record};
pub use messages::excerpt;
pub use options::{Format, Options};
pub use source::Source;
pub use survey::{read_file, read_pipe};
