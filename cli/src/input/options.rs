//! The flags that say how to read the input, and which formats each of them suits.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use super::encoding::Choice;
use super::event_time::Unit;
use super::time_field::DateOrder;
use crate::exit::usage;

/// What one record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A line's bytes, unchanged
    Lines,
    /// A line of JSON, unchanged
    Jsonl,
    /// An element of a JSON array, or a JSON value of any number of lines
    Json,
    /// A row, as a JSON object
    Csv,
    /// A line of `tidelog consume --json`
    Records,
}

impl Format {
    /// The format that a file's extension names, looking under `.gz`.
    fn of(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?.1 {
            "csv" | "tsv" => Some(Format::Csv),
            "jsonl" | "ndjson" => Some(Format::Jsonl),
            "json" => Some(Format::Json),
            _ => None,
        }
    }
}

/// The extension of a table or an archive whose "lines" would be meaningless.
fn binary_extension(path: &Path) -> Option<&'static str> {
    let known = ["xlsx", "xls", "ods", "parquet", "avro", "zip", "7z", "tar", "xz", "bz2", "zst"];
    known
        .into_iter()
        .find(|known| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known)))
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no format is hidden").get_name())
    }
}

/// The value of `--decimal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// Flatten this into a command's arguments.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct Options {
    /// What one record is [default: by the file's extension, else lines]
    #[arg(long)]
    pub(super) format: Option<Format>,

    /// Split each line at the first SEPARATOR into a key and a value; \t is a tab
    #[arg(short = 'K', long, value_name = "SEPARATOR", value_parser = separator)]
    #[arg(allow_hyphen_values = true, conflicts_with = "key_field")]
    pub(super) key_separator: Option<String>,

    /// Take the key from this column, or this dotted path into the JSON
    #[arg(long, value_name = "NAME")]
    pub(super) key_field: Option<String>,

    /// Take the event time from this column or dotted path [default: the time is now]
    #[arg(long, value_name = "NAME")]
    pub(super) time_field: Option<String>,

    /// What a number in the time field counts since 1970 [default: s or ms, by its size]
    #[arg(long, value_name = "UNIT", requires = "time_field")]
    pub(super) time_unit: Option<Unit>,

    /// The order in a time field's dates, such as 01/05/2013 [default: as its dates show]
    #[arg(long, value_name = "ORDER", requires = "time_field", ignore_case = true)]
    pub(super) date_order: Option<DateOrder>,

    /// The input's encoding, such as windows-1252 or shift_jis; raw takes lines as they are, even
    /// if they start as gzip or a byte order mark does [default: utf-8, or by the byte order mark]
    #[arg(long, value_name = "NAME")]
    pub(super) encoding: Option<Choice>,

    /// The character between cells; \t is a tab [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "CSV")]
    pub(super) delimiter: Option<u8>,

    /// The line that names the columns, counted from 1 [default: detected]
    #[arg(long, value_name = "N", help_heading = "CSV")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) header_line: Option<u64>,

    /// Name the columns of a file that has no header; with --header-line, replace its names
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "CSV")]
    pub(super) columns: Vec<String>,

    /// Keep this column as text, whatever its cells look like; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = "CSV")]
    pub(super) text: Vec<String>,

    /// The decimal mark in numbers such as 1.234 [default: as each column's cells show]
    #[arg(long, value_name = "MARK", help_heading = "CSV")]
    pub(super) decimal: Option<Mark>,
}

impl Options {
    /// The format in which to read `file`, or standard input. It is a usage error if a flag does
    /// not suit it, since ignoring the flag would store other records than were asked for.
    pub fn format(&self, file: Option<&Path>) -> Result<Format> {
        use Format::*;
        if let (None, Some(extension)) = (self.format, file.and_then(binary_extension)) {
            return Err(usage(format!(
                "a .{extension} file is not text; unpack it or save it as CSV, or store its bytes \
                 with --format lines"
            )));
        }
        let format = self.format.unwrap_or_else(|| match file.and_then(Format::of) {
            // With a key in front of each value, a `.json` file can only be lines.
            Some(Json) if self.key_separator.is_some() => Jsonl,
            format => format.unwrap_or(Lines),
        });
        let flags: [(&str, bool, &[Format]); 9] = [
            ("-K", self.key_separator.is_some(), &[Lines, Jsonl]),
            ("--key-field", self.key_field.is_some(), &[Json, Jsonl, Csv]),
            ("--time-field", self.time_field.is_some(), &[Json, Jsonl, Csv]),
            ("--encoding raw", self.encoding == Some(Choice::Raw), &[Lines]),
            ("--delimiter", self.delimiter.is_some(), &[Csv]),
            ("--header-line", self.header_line.is_some(), &[Csv]),
            ("--decimal", self.decimal.is_some(), &[Csv]),
            ("--columns", !self.columns.is_empty(), &[Csv]),
            ("--text", !self.text.is_empty(), &[Csv]),
        ];
        match flags.iter().find(|(_, given, suits)| *given && !suits.contains(&format)) {
            None => Ok(format),
            Some((flag, _, suits)) => {
                let suits: Vec<_> = suits.iter().map(|it| format!("--format {it}")).collect();
                let suits = suits.join(" or ");
                Err(usage(format_args!("{flag} needs {suits}, but the format is {format}")))
            }
        }
    }
}

fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('\n') {
        return Err("give one or more characters that fit in a line, such as ':'");
    }
    Ok(text.replace("\\t", "\t"))
}

pub fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !b"\"\r\n".contains(&byte)
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match *text.replace("\\t", "\t").as_bytes() {
        [byte] if can_delimit(byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote or a line end, such as ';'"),
    }
}
