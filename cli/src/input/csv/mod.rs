//! The `csv` format: a record is a row, as a JSON object whose names come from the header.

mod layout;
mod number;
mod split;
mod table;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

use super::chunk::Output;
use super::text::{Text, count_lines};
use super::{MAX_LINE_BYTES, Options, excerpt};
use layout::Layout;
pub use number::Mark;
use split::Row;
use table::Table;

pub fn read(mut text: Text, options: &Options, out: &mut Output) -> Result<()> {
    let Some(delimiter) = skip_to_header(&mut text, options, out)? else { return Ok(()) };
    let mut rows = Rows::new(delimiter, options);
    loop {
        let used = rows.push_all(text.window(), out)?;
        text.consume(used);
        check_size(text.window().len())?;
        if !text.extend(out)? {
            break;
        }
    }
    if let Some(line) = text.window().lines().next() {
        bail!(
            "a quote in the row {} is never closed; close it, and write a quote inside a cell as \
             \"\"",
            excerpt(line)
        );
    }
    Ok(())
}

/// Takes the first row for the header, and makes a record of each later one.
struct Rows<'a> {
    delimiter: u8,
    options: &'a Options,
    row: Row,
    table: Option<Table<'a>>,
}

impl<'a> Rows<'a> {
    fn new(delimiter: u8, options: &'a Options) -> Rows<'a> {
        Rows { delimiter, options, row: Row::default(), table: None }
    }

    /// Reads the rows of `text` that are whole, and returns how many bytes they took.
    fn push_all(&mut self, text: &str, out: &mut Output) -> Result<usize> {
        let Rows { delimiter, options, row, table } = self;
        let mut used = 0;
        while row.read(&text[used..], *delimiter)? {
            check_size(row.bytes)?;
            match table {
                _ if row.is_blank() => {}
                Some(table) => table.push(row, out)?,
                None => *table = Some(Table::new(row.clone(), *delimiter, options, out)?),
            }
            used += row.bytes;
            out.line += row.lines;
        }
        Ok(used)
    }
}

pub fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !b"\"\r\n".contains(&byte)
}

/// Consumes what lies above the header and returns the delimiter, or `None` for an empty input.
fn skip_to_header(text: &mut Text, options: &Options, out: &mut Output) -> Result<Option<u8>> {
    let mut delimiter = options.delimiter;
    loop {
        let at_end = !text.extend_while_readable(out)?;
        let mut used = 0;
        for line in text.window().split_inclusive('\n') {
            let announced = announced_delimiter(line);
            let is_above = options.header_line.is_some_and(|header| out.line < header);
            if announced.is_none() && !is_above && !line.trim().is_empty() {
                break;
            }
            delimiter = delimiter.or(announced);
            used += line.len();
            out.line += 1;
        }
        text.consume(used);
        if text.window().is_empty() {
            if !at_end {
                continue;
            }
            text.raise_failure(out)?;
            ensure!(options.header_line.is_none(), "the input ends before its --header-line");
            return Ok(None);
        }
        let layout = layout::detect(text.window(), delimiter, options, at_end);
        // Where unreadable text has cut the evidence short, a layout that does not work out is
        // only a symptom.
        if at_end
            && text.has_failed()
            && !matches!(&layout, Ok(Some(layout)) if fits(text.window(), layout, options))
        {
            text.raise_failure(out)?;
        }
        if let Some(layout) = layout? {
            skip_titles(text, layout.header, out);
            return Ok(Some(layout.delimiter));
        }
        check_size(text.window().len())?;
    }
}

/// Whether every row of `text` can be read in this layout.
fn fits(text: &str, layout: &Layout, options: &Options) -> bool {
    let mut discard = |_| Ok(());
    let mut rows = Rows::new(layout.delimiter, options);
    rows.push_all(&text[layout.header..], &mut Output::new(&mut discard)).is_ok()
}

fn skip_titles(text: &mut Text, bytes: usize, out: &mut Output) {
    let titles = &text.window()[..bytes];
    let header_line = out.line + count_lines(titles);
    if let Some(title) = titles.lines().next() {
        out.warn(format_args!(
            "skipped {} as a title, and took line {header_line} for the header; to choose \
             another, give --header-line",
            excerpt(title)
        ));
    }
    out.line = header_line;
    text.consume(bytes);
}

/// The delimiter in a line such as `sep=;`, which Excel obeys. Saving may have quoted or padded it.
fn announced_delimiter(line: &str) -> Option<u8> {
    let (word, rest) = line.trim_start_matches('"').split_at_checked(4)?;
    let (&delimiter, padding) = rest.as_bytes().split_first()?;
    let is_padding = |byte: &u8| *byte == delimiter || b"\" \n".contains(byte);
    (word.eq_ignore_ascii_case("sep=") && can_delimit(delimiter) && padding.iter().all(is_padding))
        .then_some(delimiter)
}

/// `bytes` includes the row's line end.
fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_LINE_BYTES + 1,
        "the row is longer than the limit of {} MiB; look for a quote in it that is never closed",
        MAX_LINE_BYTES >> 20
    );
    Ok(())
}
