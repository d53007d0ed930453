//! The `csv` format: a record is a row, as a JSON object whose names come from the header.
//!
//! `layout` finds the delimiter and the header, `split` cuts the text into rows, and `table` makes
//! a record of each, with the type that `column` has settled on for each of its cells.

mod column;
mod header;
mod layout;
mod names;
mod number;
mod sample;
mod split;
mod table;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};

use super::chunk::Output;
use super::text::{self, Text, first_line};
use super::time_field::TimeField;
use super::{MAX_LINE_BYTES, Options, excerpt};
pub use number::Mark;
use split::Row;
pub use table::Table;

/// Reads the rows of `text`. The first pass makes `table`, and the second one uses it.
pub fn read(
    mut text: Text,
    options: &Options,
    table: &mut Option<Table>,
    mut time_field: Option<&mut TimeField>,
    out: &mut Output,
) -> Result<()> {
    let table = match table {
        Some(table) => table,
        None => {
            let Some(layout) = layout::find(&mut text, options, out)? else { return Ok(()) };
            table.insert(Table::new(layout, options)?)
        }
    };
    if !out.is_survey() {
        table.warn(out);
    }
    let mut row = Row::default();
    loop {
        skip_to_line(&mut text, table.layout.first_row_line, out);
        let mut used = 0;
        while row.read(&text.window()[used..], table.layout.delimiter)? {
            check_size(row.bytes)?;
            if !row.is_blank() {
                table.push(&row, time_field.as_deref_mut(), out)?;
            }
            used += row.bytes;
            out.line += row.lines;
        }
        text.consume(used);
        check_size(text.window().len())?;
        if !text.extend(out)? {
            return check_closed(text.window());
        }
    }
}

pub fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !b"\"\r\n".contains(&byte)
}

/// Consumes the lines of the window that lie above `line`.
fn skip_to_line(text: &mut Text, line: u64, out: &mut Output) {
    let mut used = 0;
    for above in text::lines(text.window()).take(line.saturating_sub(out.line) as usize) {
        used += above.len();
        out.line += 1;
    }
    text.consume(used);
}

/// Fails if `rest`, which is left at the end of the input, holds the start of a row.
fn check_closed(rest: &str) -> Result<()> {
    ensure!(
        rest.is_empty(),
        "a quote in the row {} is never closed; close it, and write a quote inside a cell as \"\"",
        excerpt(first_line(rest))
    );
    Ok(())
}

/// `bytes` includes the row's line end.
fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_LINE_BYTES + "\r\n".len(),
        "the row is longer than the limit of {} MiB; look for a quote in it that is never closed",
        MAX_LINE_BYTES >> 20
    );
    Ok(())
}
