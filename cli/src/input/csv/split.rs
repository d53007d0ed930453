//! Splits text into rows and cells, as RFC 4180 says and with spaces allowed around a cell.
//!
//! The `csv` crate will not do here: it never reports a quote that is left open or followed by
//! text, and it does not say whether a cell was quoted, which decides whether it is trimmed.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::input::blocks::MAX_LINE_BYTES;
use crate::input::messages::excerpt;
use crate::input::text::{count_lines, first_line, lines, without_bom};

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

/// One row. It is filled again for each, so that its buffers are allocated once.
#[derive(Clone, Default)]
pub struct Row {
    /// The row as it was written, and after it the text of each cell that had doubled quotes.
    text: String,
    cells: Vec<Cell>,
    /// How much of the input the row took, with its line end.
    pub bytes: usize,
    /// How many lines it took.
    pub lines: u64,
}

#[derive(Clone)]
struct Cell {
    range: Range<usize>,
    is_quoted: bool,
}

impl Row {
    /// Reads the row at the start of `input`, which is whole lines. Returns false if there is none,
    /// or if a quoted cell is still open at the end.
    pub fn read(&mut self, input: &str, delimiter: u8) -> Result<bool> {
        self.cells.clear();
        let bytes = input.as_bytes();
        let is_padding = |byte: u8| (byte == b' ' || byte == b'\t') && byte != delimiter;
        let ends_cell = |byte: u8| byte == delimiter || byte == b'\n' || byte == b'\r';
        let (mut at, mut has_quotes) = (input.len() - without_bom(input).len(), false);
        while at < bytes.len() {
            while is_padding(bytes[at]) {
                at += 1;
            }
            let is_quoted = bytes[at] == b'"';
            let mut range = at..at;
            if is_quoted {
                let Some(end) = closing_quote(bytes, at + 1) else { return Ok(false) };
                (range, at, has_quotes) = (at + 1..end, end + 1, true);
                while is_padding(bytes[at]) {
                    at += 1;
                }
                ensure!(
                    ends_cell(bytes[at]),
                    "{} follows the quote that closes {}; close each quoted cell, and write a \
                     quote inside one as \"\"",
                    excerpt(first_line(&input[at..])),
                    excerpt(&input[range])
                );
            } else {
                while !ends_cell(bytes[at]) {
                    at += 1;
                }
                range.end = at;
                while range.end > range.start && is_padding(bytes[range.end - 1]) {
                    range.end -= 1;
                }
            }
            self.cells.push(Cell { range, is_quoted });
            if bytes[at] != delimiter {
                let line_end = if bytes[at..].starts_with(b"\r\n") { 2 } else { 1 };
                self.keep(&input[..at + line_end], has_quotes);
                return Ok(true);
            }
            at += 1;
            ensure!(self.len() < MAX_COLUMNS, "the row has more than {MAX_COLUMNS} cells");
        }
        Ok(false)
    }

    /// Keeps `row`, the text that the cells' ranges lie in, and undoes its doubled quotes.
    fn keep(&mut self, row: &str, has_quotes: bool) {
        self.text.clear();
        self.text.push_str(row);
        (self.bytes, self.lines) = (row.len(), 1);
        if !has_quotes {
            return;
        }
        self.lines = count_lines(row);
        for cell in self.cells.iter_mut().filter(|cell| cell.is_quoted) {
            let written = &row[cell.range.clone()];
            if written.contains('"') {
                let start = self.text.len();
                self.text.push_str(&written.replace("\"\"", "\""));
                cell.range = start..self.text.len();
            }
        }
    }

    /// The first line of `input` as a row of one cell, whatever it holds.
    pub fn whole_line(input: &str) -> Row {
        let text = first_line(input).to_owned();
        let cells = vec![Cell { range: 0..text.len(), is_quoted: false }];
        Row { bytes: lines(input).next().map_or(0, str::len), lines: 1, text, cells }
    }

    /// How many cells there are, empty or not.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// How many cells there are without the empty ones at the end.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.range.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether the row has only delimiters and white space. A pair of quotes is a value.
    pub fn is_blank(&self) -> bool {
        (0..self.len()).all(|it| !self.is_quoted(it) && self.cell(it).trim_start().is_empty())
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.cells[index].is_quoted
    }

    /// A cell's text, without its quotes or else its padding.
    pub fn cell(&self, index: usize) -> &str {
        &self.text[self.cells[index].range.clone()]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().map(|cell| &self.text[cell.range.clone()])
    }
}

/// The position of the first quote from `at` on that is not doubled.
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += bytes[at..].iter().position(|&byte| byte == b'"')?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// Fails if `rest`, which is left at the end of the input, holds the start of a row.
pub fn check_closed(rest: &str) -> Result<()> {
    ensure!(
        rest.is_empty(),
        "a quote in the row {} is never closed; close it, and write a quote inside a cell as \"\"",
        excerpt(first_line(rest))
    );
    Ok(())
}

/// `bytes` includes the row's line end.
pub fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_LINE_BYTES + "\r\n".len(),
        "the row is longer than the limit of {} MiB; look for a quote in it that is never closed",
        MAX_LINE_BYTES >> 20
    );
    Ok(())
}
