//! Finds a table's delimiter, its header and its first row.
//!
//! The layout is judged by up to [`SAMPLE_ROWS`] rows. If a pipe pauses sooner, the rows so far are
//! enough, provided that they include a row under the header.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};

use super::header::{self, Header};
use super::sample::{SAMPLE_ROWS, Sample};
use super::split::{Row, check_closed, check_size};
use crate::input::chunk::Output;
use crate::input::messages::{ZERO_BYTES, excerpt};
use crate::input::options::{Options, can_delimit};
use crate::input::source::is_pause;
use crate::input::text::{self, Text, count_lines, first_line, skip_to_line};

/// The delimiters to try. A table of one column fits them all, and gets the first.
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The layout is looked for once this much text is at hand, even if it has few rows.
const SAMPLE_BYTES: usize = 1 << 20;

pub struct Layout {
    pub delimiter: u8,
    /// The header's cells, or those of `--columns` if the file has no header.
    pub header: Vec<String>,
    /// The line after the header.
    pub first_row_line: u64,
    /// Warnings about the layout, each with its line.
    pub warnings: Vec<(u64, String)>,
}

/// Reads until the layout is clear, and consumes some of the lines above the first row. Returns
/// `None` for an empty input.
pub fn find(text: &mut Text, options: &Options, out: &mut Output) -> Result<Option<Layout>> {
    let mut delimiter = options.delimiter;
    loop {
        let has_grown = text.extend_while_readable(out)?;
        let mut start = out.line;
        for line in text::lines(text.window()) {
            let announced = announced_delimiter(line);
            let is_above = options.header_line.is_some_and(|header| start < header);
            if announced.is_none() && !is_above && !line.trim().is_empty() {
                break;
            }
            delimiter = delimiter.or(announced);
            start += 1;
        }
        skip_to_line(text, start, out);
        let window = text.window();
        if has_grown && window.len() < SAMPLE_BYTES && count_lines(window) <= SAMPLE_ROWS as u64 {
            continue;
        }
        let has_failed = !has_grown && text.failure().is_some();
        let at_end = !has_grown && !has_failed;
        match detect(window, out.line, delimiter, options, at_end) {
            Ok(Some(layout)) => return Ok(Some(layout)),
            // If unreadable text has cut the sample short, that is the error to report, not its
            // effect here.
            Err(error) if text.failure().is_none_or(is_pause) => return Err(error),
            _ if has_failed => {
                skip_to_line(text, u64::MAX, out);
                text.raise_failure(out)?;
            }
            _ if at_end => {
                ensure!(options.header_line.is_none(), "the input ends before its --header-line");
                return Ok(None);
            }
            _ => check_size(window.len())?,
        }
    }
}

/// The layout of `text`, which starts at `line`. Returns `None` if it takes more lines to tell, or
/// at the end of the input, if there is no row.
fn detect(
    text: &str,
    line: u64,
    delimiter: Option<u8>,
    options: &Options,
    at_end: bool,
) -> Result<Option<Layout>> {
    let has_header = options.columns.is_empty() || options.header_line.is_some();
    let may_have_titles = options.columns.is_empty() && options.header_line.is_none();
    ensure!(
        !has_header || !first_line(text).contains('\0'),
        "the first line is not text: {ZERO_BYTES}"
    );
    let delimiters = if delimiter.is_some() { delimiter.as_slice() } else { &DELIMITERS };
    let samples: Vec<_> = delimiters.iter().map(|&it| Sample::new(text, it)).collect();
    let is_final = at_end || samples.iter().any(|sample| sample.rows.len() == SAMPLE_ROWS);

    let mut tables: Vec<_> = samples.iter().filter(|it| it.is_table(may_have_titles)).collect();
    if !options.columns.is_empty() {
        let fits = |sample: &&Sample| {
            let first = &sample.rows[0].row;
            (first.width()..=first.len()).contains(&options.columns.len())
        };
        if options.columns.len() == 1 || tables.iter().any(fits) {
            tables.retain(fits);
        }
    }
    tables.sort_by_key(|sample| Reverse(sample.score()));
    // A title with a comma in it passes for a table, until a header with semicolons follows.
    let is_in_doubt = tables.first().is_none_or(|best| !best.splits_last_row());
    if is_in_doubt && may_have_titles && !is_final && samples.iter().any(may_become_table) {
        return Ok(None);
    }
    let mut sample = tables.first().copied().unwrap_or(&samples[0]);
    if sample.rows.is_empty() && (has_header || text.is_empty()) {
        return no_rows(text, sample.delimiter, at_end);
    }
    if may_have_titles && !is_final && may_end_with_header(sample, !tables.is_empty()) {
        return Ok(None);
    }

    let (mut warnings, mut index) = (Vec::new(), 0);
    if may_have_titles && (!tables.is_empty() || sample.rows[0].is_comment()) {
        match header::find(sample, options)? {
            Header::Row(found) => index = found,
            Header::OfOneColumn if samples[0].rows.is_empty() => {
                return no_rows(text, samples[0].delimiter, at_end);
            }
            Header::OfOneColumn => {
                if sample.delimiter != samples[0].delimiter {
                    warnings.push((line, one_column_warning(sample)));
                }
                (sample, tables) = (&samples[0], Vec::new());
            }
        }
    }
    if let [best, next, ..] = tables[..]
        && best.score() == next.score()
    {
        let [a, b] = [best, next].map(|sample| sample.delimiter.escape_ascii());
        bail!("both '{a}' and '{b}' could be what separates the cells; give one to --delimiter");
    }
    let delimiter = sample.delimiter;
    if !has_header {
        let header = options.columns.clone();
        return Ok(Some(Layout { delimiter, header, first_row_line: line, warnings }));
    }

    // The sample forgives a misplaced quote, so the header is read again.
    let (start, mut row) = (sample.rows[index].start, Row::default());
    row.read(&text[start..], delimiter)?;
    let header_line = line + count_lines(&text[..start]);
    if index > 0 {
        warnings.push((line, title_warning(text, header_line)));
    }
    if may_have_titles {
        warnings.extend(header::check_names(sample, index)?.map(|it| (header_line, it)));
    }
    // Empty cells at the end of the header are padding, unless rows have values under them.
    let width = row.width().max(if sample.columns == Some(row.len()) { sample.width() } else { 0 });
    let header = row.cells().take(width).map(str::to_owned).collect();
    Ok(Some(Layout { delimiter, header, first_row_line: header_line + row.lines, warnings }))
}

/// Whether the last row could be a header under titles.
fn may_become_table(sample: &Sample) -> bool {
    matches!(sample.body(), [last] if !header::has_values(last))
}

/// Whether the last row may be the header or one more title, which only the next row can tell.
fn may_end_with_header(sample: &Sample, is_table: bool) -> bool {
    let last = sample.rows.len() - 1;
    let is_under_titles = last == 0
        || sample.rows[last - 1].is_comment()
        || is_table && sample.first_full_row() == last;
    is_under_titles && !header::has_values(&sample.rows[last])
}

/// The outcome for `text` that has only blank rows, and perhaps one that is not whole yet.
fn no_rows(mut text: &str, delimiter: u8, at_end: bool) -> Result<Option<Layout>> {
    let mut row = Row::default();
    while row.read(text, delimiter)? {
        text = &text[row.bytes..];
    }
    if at_end {
        check_closed(text)?;
    }
    Ok(None)
}

fn title_warning(text: &str, header_line: u64) -> String {
    format!(
        "skipped {} as a title, and took line {header_line} for the header; to choose another, \
         give --header-line",
        excerpt(first_line(text))
    )
}

fn one_column_warning(sample: &Sample) -> String {
    format!(
        "{} names one column, so '{}' in the rows is part of their text; if that line is a title, \
         give --header-line",
        header::show(sample, 0),
        sample.delimiter.escape_ascii()
    )
}

/// The delimiter in a line such as `sep=;`, which Excel obeys. Saving may have quoted or padded it.
fn announced_delimiter(line: &str) -> Option<u8> {
    let (word, rest) = line.trim_start_matches('"').split_at_checked(4)?;
    let (&delimiter, padding) = rest.as_bytes().split_first()?;
    let is_padding = |byte: &u8| *byte == delimiter || b"\" \r\n".contains(byte);
    (word.eq_ignore_ascii_case("sep=") && can_delimit(delimiter) && padding.iter().all(is_padding))
        .then_some(delimiter)
}
