//! Decides which of a table's first rows is its header.
//!
//! The header is the first row, unless the table itself shows that a later one is: that row has
//! names over columns of numbers or dates, or has a name that a flag asks for, and the rows above
//! it are too narrow to name the table. Where either row could be the header, the user must say
//! which, because a wrong guess would drop a line.

use anyhow::{Result, bail};

use super::column::{is_boolean, is_missing};
use super::number;
use super::sample::{Sample, SampleRow};
use crate::input::messages::{excerpt, same_name};
use crate::input::options::Options;
use crate::input::time_field;

/// How many rows must agree before a line is dropped that could also name a single column.
const MIN_ROWS_TO_DROP_A_NAME: usize = 3;

pub enum Header {
    /// The row of the sample with this index. Those above it are titles.
    Row(usize),
    /// The first row, which has one cell. The delimiter in later rows is part of their text.
    OfOneColumn,
}

pub fn find(sample: &Sample, options: &Options) -> Result<Header> {
    let rows = &sample.rows;
    let has_wanted_name = |row: &SampleRow| {
        let mut wanted = options.key_field.iter().chain(&options.time_field).chain(&options.text);
        wanted.any(|name| row.row.cells().any(|cell| same_name(cell.trim(), name.trim())))
    };
    let index = candidate(sample);
    let (above, candidate) = (&rows[..index], &rows[index]);
    let Some(first) = above.first().filter(|first| !has_wanted_name(first)) else {
        return Ok(Header::Row(0));
    };
    let cannot_name_table = above.iter().all(|it| {
        it.filled() < candidate.filled() || (it.is_comment() && it.row.width() > sample.width())
    });
    let are_comments = above.iter().all(SampleRow::is_comment);
    let look_like_titles = cannot_name_table
        && (candidate.follows_blank
            || above.iter().all(|it| it.is_comment() || it.row.width() == 1));
    let is_set_apart = first.is_comment() || rows[1].follows_blank;
    let may_name_one_column = first.row.len() == 1 && !is_set_apart;
    let has_typed_columns = look_like_titles && names_typed_columns(sample, index);
    // A comma in a cell needs quotes, whereas `Ray; 3` is a valid cell of a single column.
    let is_too_short = may_name_one_column
        && sample.delimiter != b','
        && options.delimiter.is_none()
        && rows.len() - (index + 1) < MIN_ROWS_TO_DROP_A_NAME;
    if has_wanted_name(candidate)
        || (has_typed_columns && !is_too_short)
        || (are_comments && cannot_name_table && !has_values(candidate))
    {
        return Ok(Header::Row(index));
    }
    if may_name_one_column && !has_typed_columns {
        return Ok(Header::OfOneColumn);
    }
    // A header may leave a column without a name, and then a row of values is fuller.
    let spans_table = first.row.width() >= sample.width() && first.filled() < candidate.filled();
    if spans_table || (index == 1 && has_values(candidate) && !is_set_apart) {
        return Ok(Header::Row(0));
    }
    bail!(
        "either {} or {} could be the header; give its line to --header-line, or name the columns \
         with --columns",
        show(sample, 0),
        show(sample, index)
    )
}

/// The row that is the header if those above it are titles.
fn candidate(sample: &Sample) -> usize {
    let full = sample.first_full_row();
    // A title such as `Sales, January` over two columns shows only by the header under it.
    let is_wide_title = |index: &usize| match &sample.rows[*index..] {
        [title, next, after, ..] => {
            (title.is_comment() || (next.follows_blank && !after.follows_blank))
                && (next.is_comment() || names_typed_columns(sample, index + 1))
        }
        _ => false,
    };
    full + (full..sample.rows.len()).take_while(is_wide_title).count()
}

/// Fails if the header looks like the first row of a file that has none. Returns a warning if it
/// is taken for a header although it has numbers.
pub fn check_names(sample: &Sample, index: usize) -> Result<Option<String>> {
    let header = &sample.rows[index];
    let is_like_values = has_values(header) || is_like_next_row(sample, index);
    if !is_like_values || (0..header.row.len()).any(|it| names_typed_column(sample, index, it)) {
        return Ok(None);
    }
    // Columns are often numbered, as in `team,0,1,2,3`.
    let numbers: Vec<_> = header.row.cells().filter(|cell| is_typed(cell)).collect();
    let counts_from = |first: usize| numbers.iter().zip(first..).all(|(a, b)| *a == b.to_string());
    let is_labelled = !is_typed(header.row.cell(0));
    if (numbers.len() >= 2 && counts_from(0))
        || (numbers.len() >= 3 && is_labelled && counts_from(1))
    {
        return Ok(Some(format!(
            "took {} for the header; if the file has none, name its columns with --columns",
            show(sample, index)
        )));
    }
    bail!(
        "{} looks like values, not column names; name the columns with --columns, or if it is the \
         header, give its line to --header-line",
        show(sample, index)
    )
}

/// Whether the row has a year over a year or a boolean over a boolean, as a row of values would.
fn is_like_next_row(sample: &Sample, index: usize) -> bool {
    let below = sample.rows.get(index + 1).into_iter().flat_map(|it| it.row.cells());
    let mut pairs =
        sample.rows[index].row.cells().zip(below).filter(|pair| is_typed(pair.0)).peekable();
    pairs.peek().is_some()
        && pairs.all(|(a, b)| (is_year(a) && is_year(b)) || (is_boolean(a) && is_boolean(b)))
}

/// Whether the row has no values, and some name in it stands over a column of them.
fn names_typed_columns(sample: &Sample, index: usize) -> bool {
    let row = &sample.rows[index];
    !has_values(row) && (0..row.row.len()).any(|it| names_typed_column(sample, index, it))
}

/// Whether a row's cell is text, while nearly all those below it are numbers, dates or booleans.
fn names_typed_column(sample: &Sample, index: usize, column: usize) -> bool {
    let is_present = |cell: &&str| !cell.is_empty() && !is_missing(cell);
    let name = sample.rows[index].row.cell(column);
    let below = sample.rows[index + 1..].iter().filter(|it| column < it.row.len());
    let below = below.map(|it| it.row.cell(column)).filter(is_present);
    let typed = below.clone().filter(|cell| is_typed(cell)).count();
    is_present(&name) && !is_typed(name) && typed > 0 && typed * 10 >= below.count() * 9
}

/// Whether the row has a cell that is unlikely to be a column's name. A year often is one.
pub fn has_values(row: &SampleRow) -> bool {
    let is_value = |cell| is_typed(cell) && !is_year(cell) && !is_boolean(cell);
    row.row.cells().any(is_value)
}

fn is_year(cell: &str) -> bool {
    cell.parse().is_ok_and(|year| (1900..2100).contains(&year))
}

/// Whether a cell is a number, a code of digits, a date or a boolean.
fn is_typed(cell: &str) -> bool {
    number::is_digits(cell)
        || number::reading(cell).is_some()
        || time_field::is_date(cell)
        || is_boolean(cell)
}

pub fn show(sample: &Sample, index: usize) -> String {
    let cells: Vec<_> = sample.rows[index].row.cells().collect();
    excerpt(&cells.join(&char::from(sample.delimiter).to_string()))
}
