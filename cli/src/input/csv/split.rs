//! Splits text into rows and cells, as RFC 4180 says and with spaces allowed around a cell.
//!
//! The `csv` crate will not do here: it never reports a quote that is left open or followed by
//! text, and it does not say whether a cell was quoted, which decides whether it is trimmed.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use crate::input::excerpt;
use crate::input::text::{count_lines, without_bom};

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

/// One row. It is filled again for each, so that its buffers are allocated once.
#[derive(Clone, Default)]
pub struct Row {
    text: String,
    cells: Vec<Range<usize>>,
    /// How much of the input the row took, with its line end.
    pub bytes: usize,
    /// How many lines it took.
    pub lines: u64,
}

impl Row {
    /// Reads the row at the start of `input`, which is whole lines. Returns false if there is none,
    /// or if a quoted cell is still open at the end.
    pub fn read(&mut self, input: &str, delimiter: u8) -> Result<bool> {
        self.text.clear();
        self.cells.clear();
        self.lines = 1;
        let is_padding = |byte: u8| matches!(byte, b' ' | b'\t') && byte != delimiter;
        let skip_padding = |text: &str| text.bytes().take_while(|&byte| is_padding(byte)).count();
        let mut rest = without_bom(input);
        while !rest.is_empty() {
            let start = self.text.len();
            rest = &rest[skip_padding(rest)..];
            if let Some(quoted) = rest.strip_prefix('"') {
                let Some(after) = self.read_quoted(quoted) else { return Ok(false) };
                rest = &after[skip_padding(after)..];
            } else {
                let len = rest.bytes().take_while(|&it| it != delimiter && it != b'\n').count();
                let padding = rest[..len].bytes().rev().take_while(|&it| is_padding(it)).count();
                self.text.push_str(&rest[..len - padding]);
                rest = &rest[len..];
            }
            self.cells.push(start..self.text.len());
            match rest.as_bytes()[0] {
                b'\n' => {
                    self.bytes = input.len() - rest.len() + 1;
                    return Ok(true);
                }
                byte if byte == delimiter => rest = &rest[1..],
                _ => bail!(
                    "{} follows the quote that closes {}; close each quoted cell, and write a \
                     quote inside one as \"\"",
                    excerpt(rest.lines().next().unwrap_or_default()),
                    excerpt(&self.text[start..])
                ),
            }
            ensure!(self.len() < MAX_COLUMNS, "the row has more than {MAX_COLUMNS} cells");
        }
        Ok(false)
    }

    /// Takes a cell from just after its opening quote, and returns what follows its closing one.
    fn read_quoted<'a>(&mut self, quoted: &'a str) -> Option<&'a str> {
        let mut rest = quoted;
        loop {
            let (part, after) = rest.split_once('"')?;
            self.text.push_str(part);
            self.lines += count_lines(part);
            let Some(after) = after.strip_prefix('"') else { return Some(after) };
            self.text.push('"');
            rest = after;
        }
    }

    /// The first line of `input` as a row of one cell, whatever it holds.
    pub fn whole_line(input: &str) -> Row {
        let text = input.lines().next().unwrap_or_default().to_owned();
        let cells = std::iter::once(0..text.len()).collect();
        Row { bytes: text.len() + 1, lines: 1, text, cells }
    }

    /// How many cells there are, empty or not.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// How many cells there are without the empty ones at the end.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim_start().is_empty()
    }

    /// A cell's text, without its quotes or else its padding.
    pub fn cell(&self, index: usize) -> &str {
        &self.text[self.cells[index].clone()]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().map(|cell| &self.text[cell.clone()])
    }
}
