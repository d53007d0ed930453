//! Turns rows into JSON objects. During the survey, each cell is passed to its column instead.

use anyhow::{Result, ensure};

use super::column::{Column, Notation};
use super::layout::Layout;
use super::split::Row;
use super::{names, number};
use crate::input::chunk::{Output, Record};
use crate::input::messages::excerpt;
use crate::input::options::{Mark, Options};
use crate::input::time_field::TimeField;

pub struct Table {
    pub layout: Layout,
    columns: Vec<Column>,
    key_column: Option<usize>,
    time_column: Option<usize>,
    has_empty_key: bool,
    json: Vec<u8>,
}

impl Table {
    pub fn new(layout: Layout, options: &Options) -> Result<Table> {
        let written = if options.columns.is_empty() { &layout.header } else { &options.columns };
        let names = names::unique(written);
        let find = |field: &String| names::find(&names, field);
        let key_column = options.key_field.as_ref().map(find).transpose()?;
        let time_column = options.time_field.as_ref().map(find).transpose()?;
        let is_comma_separated = layout.delimiter == b',' && names.len() > 1;
        let notation = Notation { given: options.decimal, is_comma_separated };
        let column = |(index, name)| Column::new(index, name, notation);
        let mut columns: Vec<_> = names.iter().cloned().enumerate().map(column).collect();
        for text in &options.text {
            // A name may hold commas itself, so it is taken for a list only if no column has it.
            let list = if find(text).is_ok() { vec![&**text] } else { text.split(',').collect() };
            for name in list {
                columns[names::find(&names, name)?].force_text();
            }
        }
        let json = Vec::new();
        Ok(Table { layout, columns, key_column, time_column, has_empty_key: false, json })
    }

    /// Ends the survey, and gives each column its type.
    pub fn end_survey(&mut self, out: &mut Output) -> Result<()> {
        self.columns.iter_mut().try_for_each(|column| column.end_survey(out))?;
        // Only now is it known whether a key such as `NA` is text or no key at all.
        if let Some(line) = self.key_column.and_then(|it| self.columns[it].first_null_mark()) {
            out.line = line;
            out.push(Record::default())?;
        }
        Ok(())
    }

    /// Tells the user what the survey found that may surprise them.
    pub fn warn(&mut self, out: &mut Output) {
        for (line, warning) in self.layout.warnings.drain(..) {
            out.warn_about(line, warning);
        }
        self.columns.iter_mut().for_each(|column| column.warn(out));
    }

    /// Surveys a row that is not blank, or makes a record of it.
    pub fn push(
        &mut self,
        row: &Row,
        time_field: Option<&mut TimeField>,
        out: &mut Output,
    ) -> Result<()> {
        self.check_width(row)?;
        if self.is_header(row) {
            out.warn("skipped a repeat of the header");
            return Ok(());
        }
        let event_time = match (self.time_column, time_field) {
            (Some(index), Some(field)) => self.event_time(row, index, field, out)?,
            _ => None,
        };
        if out.is_survey() {
            self.survey(row, event_time, out)
        } else {
            self.make_record(row, event_time, out)
        }
    }

    fn survey(&mut self, row: &Row, event_time: Option<i64>, out: &mut Output) -> Result<()> {
        // The value cannot be made before the types are known, but it is at least as long as this.
        let mut longest = "";
        for (column, cell) in self.columns.iter_mut().zip(row.cells()) {
            column.observe(cell, out.line);
            if cell.len() > longest.len() {
                longest = cell;
            }
        }
        let key = self.key_column.map(|it| row.cell(it).as_bytes()).filter(|key| !key.is_empty());
        out.push(Record { key, value: Some(longest.as_bytes()), event_time, ..Record::default() })
    }

    fn make_record(&mut self, row: &Row, event_time: Option<i64>, out: &mut Output) -> Result<()> {
        if row.cell(0).eq_ignore_ascii_case("total") && row.cells().any(str::is_empty) {
            out.warn("this looks like a row of totals, and is read like any other row");
        }
        self.json.clear();
        let mut key_value = 0..0;
        for (index, column) in self.columns.iter_mut().enumerate() {
            let start =
                column.append(row.cell(index), row.is_quoted(index), &mut self.json, out)?;
            if self.key_column == Some(index) {
                key_value = start..self.json.len();
            }
        }
        self.json.push(b'}');

        let mut key = None;
        if let Some(index) = self.key_column {
            let (column, value) = (&self.columns[index], &self.json[key_value]);
            key = match row.cell(index) {
                "" => None,
                _ if !column.is_text() && value == b"null" => None,
                _ if column.is_number() => Some(value),
                cell => Some(cell.as_bytes()),
            };
            if key.is_none() && !std::mem::replace(&mut self.has_empty_key, true) {
                let name = excerpt(&column.name);
                out.warn(format_args!("where {name} is empty, a record has no key"));
            }
        }
        out.push(Record { key, value: Some(&self.json), event_time, ..Record::default() })
    }

    /// A count since 1970 may be written in a local notation, as any other number may.
    fn event_time(
        &self,
        row: &Row,
        index: usize,
        field: &mut TimeField,
        out: &mut Output,
    ) -> Result<Option<i64>> {
        let cell = row.cell(index);
        let is_date = cell.bytes().skip(1).any(|byte| byte == b'-' || byte == b'/');
        if is_date || number::is_plain_integer(cell) {
            return field.read(Some(cell), out);
        }
        let mut marks = self.columns[index].mark().into_iter().chain([Mark::Point, Mark::Comma]);
        let count = marks.find_map(|mark| number::to_json(cell, mark));
        field.read(Some(count.as_deref().unwrap_or(cell)), out)
    }

    fn check_width(&self, row: &Row) -> Result<()> {
        let columns = self.columns.len();
        ensure!(
            row.len() >= columns,
            "the row that starts with {} has {} of the header's {columns} cells; add the missing \
             ones, even if empty, or remove the row",
            excerpt(row.cell(0)),
            row.len()
        );
        ensure!(
            row.width() <= columns,
            "{} is in cell {}, but the header ends at cell {columns}; put quotes around a cell \
             that holds the delimiter, or correct the layout with --delimiter, --header-line or \
             --columns",
            excerpt(row.cell(row.width() - 1)),
            row.width()
        );
        Ok(())
    }

    /// Files that were joined together repeat the header. In a single column it may be a value.
    fn is_header(&self, row: &Row) -> bool {
        let header = &self.layout.header;
        header.len() > 1 && row.cells().zip(header).all(|(cell, name)| cell == name)
    }
}
