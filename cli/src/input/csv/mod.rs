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
pub use number::Mark;
use split::Row;
use table::Table;

pub fn read(mut text: Text, options: &Options, out: &mut Output) -> Result<()> {
    let Some(delimiter) = skip_to_header(&mut text, options, out)? else { return Ok(()) };
    let (mut row, mut table) = (Row::default(), None::<Table>);
    loop {
        let mut used = 0;
        while row.read(&text.window()[used..], delimiter)? {
            check_size(row.bytes)?;
            match &mut table {
                _ if row.is_blank() => {}
                Some(table) => table.push(&row, out)?,
                None => table = Some(Table::new(row.clone(), delimiter, options, out)?),
            }
            used += row.bytes;
            out.line += row.lines;
        }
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

pub fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !b"\"\r\n".contains(&byte)
}

/// Consumes what lies above the header and returns the delimiter, or `None` for an empty input.
fn skip_to_header(text: &mut Text, options: &Options, out: &mut Output) -> Result<Option<u8>> {
    let mut delimiter = options.delimiter;
    loop {
        let at_end = !text.extend(out)?;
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
            ensure!(options.header_line.is_none(), "the input ends before its --header-line");
            return Ok(None);
        }
        if let Some(layout) = layout::detect(text.window(), delimiter, options, at_end)? {
            skip_titles(text, layout.header, out);
            return Ok(Some(layout.delimiter));
        }
        check_size(text.window().len())?;
    }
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
