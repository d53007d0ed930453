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

use anyhow::Result;

use super::chunk::Output;
use super::options::Options;
use super::text::{Text, skip_to_line};
use super::time_field::TimeField;
use split::{Row, check_closed, check_size};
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
