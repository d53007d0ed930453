//! Finds a table's delimiter and its header among the lines that have arrived.
//!
//! No record can be made before the row under the header is there, so this waits for that row and
//! no longer. If more rows are at hand, as in a file, it looks at up to [`SAMPLE_ROWS`] of them.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::number;
use super::split::Row;
use crate::input::{Options, excerpt, same_name};
use crate::time;

const SAMPLE_ROWS: usize = 100;
/// With one column, nothing tells them apart, and the first is taken.
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub struct Layout {
    pub delimiter: u8,
    /// Where the header begins, in bytes.
    pub header: usize,
}

/// The layout of `text`, which starts with a line that is not blank, or `None` if it takes more
/// lines to tell. At the end of the input it always tells.
pub fn detect(
    text: &str,
    delimiter: Option<u8>,
    options: &Options,
    at_end: bool,
) -> Result<Option<Layout>> {
    let delimiters = if delimiter.is_some() { delimiter.as_slice() } else { &DELIMITERS };
    let samples: Vec<_> = delimiters.iter().map(|&it| Sample::new(text, it)).collect();
    let is_final = at_end || samples.iter().all(|sample| sample.rows.len() == SAMPLE_ROWS);
    let is_told = options.header_line.is_some();

    let mut tables: Vec<_> = samples.iter().filter(|it| it.is_table(is_told)).collect();
    tables.sort_by_key(|sample| Reverse(sample.score()));
    // A title with a comma in it passes for a table, until a header with semicolons follows.
    let is_in_doubt = tables.first().is_none_or(|best| !best.splits_last_row());
    if is_in_doubt && !is_told && !is_final && samples.iter().any(Sample::may_become_table) {
        return Ok(None);
    }
    let sample = tables.first().copied().unwrap_or(&samples[0]);
    let header = match (is_told, tables.is_empty()) {
        (true, _) => 0,
        (false, true) => sample.rows.iter().take_while(|it| it.is_comment()).count(),
        (false, false) => sample.first_full_row(),
    };
    if !is_final && header + 1 >= sample.rows.len() && !sample.has_values(header) {
        return Ok(None);
    }
    if let [best, next, ..] = tables[..]
        && best.score() == next.score()
    {
        let [a, b] = [best, next].map(|sample| sample.delimiter.escape_ascii());
        bail!("both '{a}' and '{b}' could be what separates the cells; give one to --delimiter");
    }
    let header = if is_told { 0 } else { sample.confirm_header(header, options)? };
    let header = sample.rows.get(header).map_or(0, |row| row.start);
    Ok(Some(Layout { delimiter: sample.delimiter, header }))
}

/// The first rows that are not blank, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<SampleRow>,
    /// The most common number of cells, among rows that have several.
    columns: Option<usize>,
}

struct SampleRow {
    row: Row,
    start: usize,
    follows_blank: bool,
}

impl Sample {
    fn new(text: &str, delimiter: u8) -> Sample {
        let (mut rows, mut start, mut follows_blank) = (Vec::new(), 0, false);
        while rows.len() < SAMPLE_ROWS {
            let mut row = Row::default();
            match row.read(&text[start..], delimiter) {
                Ok(true) => {}
                Ok(false) => break,
                // A title may hold any quotes. In a row, the error comes up again when it is read.
                Err(_) => row = Row::whole_line(&text[start..]),
            }
            let (bytes, is_blank) = (row.bytes, row.is_blank());
            if !is_blank {
                rows.push(SampleRow { row, start, follows_blank });
            }
            (start, follows_blank) = (start + bytes, is_blank);
        }
        let lens = || rows.iter().map(|it| it.row.len()).filter(|&len| len > 1);
        let columns = lens().max_by_key(|&len| (lens().filter(|&it| it == len).count(), len));
        Sample { delimiter, rows, columns }
    }

    /// The rows from the first that has the usual number of cells.
    fn body(&self) -> &[SampleRow] {
        let first = self.rows.iter().position(|it| Some(it.row.len()) == self.columns);
        &self.rows[first.unwrap_or(self.rows.len())..]
    }

    /// Whether the delimiter makes columns, and is not just in some cells of a single column.
    fn is_table(&self, starts_with_header: bool) -> bool {
        let split = self.body().iter().filter(|it| it.row.len() > 1).count();
        self.rows.first().is_some_and(|first| first.row.len() > 1)
            || (!starts_with_header && split >= 2 && split * 2 > self.body().len())
    }

    fn splits_last_row(&self) -> bool {
        self.rows.last().is_some_and(|last| last.row.len() > 1)
    }

    /// Whether the last row could be a header under titles.
    fn may_become_table(&self) -> bool {
        self.body().len() == 1 && !self.has_values(self.rows.len() - 1)
    }

    /// The right delimiter splits every row alike, from the header on.
    fn score(&self) -> impl Ord {
        let alike = self.body().iter().filter(|it| Some(it.row.len()) == self.columns).count();
        let unlike = self.body().len() - alike;
        (alike as isize - unlike as isize, self.body().len(), self.columns)
    }

    /// The first row with something in every column that is in use, or else the fullest.
    fn first_full_row(&self) -> usize {
        let usual = self.rows.iter().filter(|it| Some(it.row.len()) == self.columns);
        let width = usual.map(|it| it.row.width()).max().unwrap_or(0);
        let fullness = |index: &usize| Reverse(self.rows[*index].filled().min(width));
        (0..self.rows.len()).min_by_key(fullness).unwrap_or(0)
    }

    /// Checks that the rows above `full` are titles and that it holds names, and returns the header.
    fn confirm_header(&self, full: usize, options: &Options) -> Result<usize> {
        let Some(candidate) = self.rows.get(full) else { return Ok(0) };
        let above = &self.rows[..full];
        let has_wanted_name = [&options.key_field, &options.time_field]
            .into_iter()
            .flatten()
            .any(|name| candidate.row.cells().any(|cell| same_name(cell.trim(), name.trim())));
        if self.is_title_as_wide_as_table(full) {
            return Ok(full + 1);
        }
        if has_wanted_name || self.heads_values(full) {
            return Ok(full);
        }
        if self.has_values(full) {
            // The header has a column without a name, or fewer columns than this row.
            let fullest = (0..full).max_by_key(|&index| above[index].filled());
            if let Some(header) = fullest.filter(|&index| !above[index].is_comment()) {
                return Ok(header);
            }
            if self.is_like_next_row(full) {
                bail!(
                    "{} looks like values, not column names; add a header, or if it is one, give \
                     its line to --header-line",
                    self.show(full)
                );
            }
        }
        let mut titles = above.iter().filter(|it| !it.is_comment());
        let is_lone_title = titles.next().is_none_or(|it| it.row.width() == 1);
        if !(candidate.follows_blank || is_lone_title && titles.next().is_none()) {
            bail!(
                "either {} or {} could be the header; give its line to --header-line",
                self.show(full - 1),
                self.show(full)
            );
        }
        Ok(full)
    }

    /// A title such as `Sales, January` over two columns shows only by the header under it.
    fn is_title_as_wide_as_table(&self, index: usize) -> bool {
        let [title, header, first, ..] = &self.rows[index..] else { return false };
        let is_set_apart = header.follows_blank && !first.follows_blank;
        (is_set_apart || title.is_comment())
            && header.filled() >= title.filled()
            && self.heads_values(index + 1)
    }

    fn has_values(&self, index: usize) -> bool {
        self.rows.get(index).is_some_and(|it| it.row.cells().any(is_value))
    }

    /// Whether some text in this row stands over a number or a time, and none in the row is one.
    fn heads_values(&self, index: usize) -> bool {
        !self.has_values(index)
            && self.pairs(index).any(|(name, below)| !is_typed(name) && is_typed(below))
    }

    fn is_like_next_row(&self, index: usize) -> bool {
        self.pairs(index).all(|(cell, below)| is_typed(cell) == is_typed(below))
    }

    /// The cells of a row with those under them, where neither is empty.
    fn pairs(&self, index: usize) -> impl Iterator<Item = (&str, &str)> {
        let below = self.rows.get(index + 1).into_iter().flat_map(|it| it.row.cells());
        self.rows[index].row.cells().zip(below).filter(|(a, b)| !a.is_empty() && !b.is_empty())
    }

    fn show(&self, index: usize) -> String {
        let cells: Vec<_> = self.rows[index].row.cells().collect();
        excerpt(&cells.join(&char::from(self.delimiter).to_string()))
    }
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.row.cells().filter(|cell| !cell.is_empty()).count()
    }

    fn is_comment(&self) -> bool {
        self.row.cell(0).starts_with("# ")
    }
}

/// Whether a cell is a number or a time.
fn is_typed(cell: &str) -> bool {
    number::is_json(cell)
        || number::is_digits(cell)
        || number::mark_of(cell).is_some()
        || time::parse_date(cell).is_some()
}

/// Whether a cell is unlikely to be a column's name. A year often is one.
fn is_value(cell: &str) -> bool {
    is_typed(cell) && !cell.parse().is_ok_and(|year| (1900..2100).contains(&year))
}
