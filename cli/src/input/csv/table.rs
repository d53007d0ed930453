//! Turns rows into JSON objects, with the names that the header gives.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::number::{self, Mark, Notation};
use super::split::Row;
use crate::input::chunk::Output;
use crate::input::event_time::EventTimes;
use crate::input::{Options, Record, excerpt, same_name, suggest_field};

pub struct Table<'a> {
    header: Row,
    columns: Vec<Column>,
    notation: Notation,
    key_column: Option<usize>,
    time_column: Option<(usize, EventTimes<'a>)>,
    has_empty_key: bool,
    json: Vec<u8>,
}

struct Column {
    name: String,
    /// What comes before its value in the object: `{"name":` or `,"name":`.
    prefix: Vec<u8>,
    seen: Seen,
    /// Where the current row's value lies in the object, if it is a number.
    number: Option<Range<usize>>,
}

/// What a column has held, for one warning if some of its numbers end up as text.
enum Seen {
    Nothing,
    Numbers,
    Text { line: u64, shown: String },
    Both,
}

impl<'a> Table<'a> {
    pub fn new(header: Row, delimiter: u8, options: &'a Options, out: &mut Output) -> Result<Self> {
        let names = names(&header, options.keep_case, out)?;
        let find = |field: &String| find_column(&names, field);
        let time_column = match &options.time_field {
            Some(field) => Some((find(field)?, EventTimes::new(field, options.time_unit))),
            None => None,
        };
        Ok(Table {
            key_column: options.key_field.as_ref().map(find).transpose()?,
            time_column,
            columns: names.into_iter().enumerate().map(Column::new).collect(),
            notation: Notation::new(options.decimal, delimiter),
            header,
            has_empty_key: false,
            json: Vec::new(),
        })
    }

    /// Makes a record of a row that is not blank.
    pub fn push(&mut self, row: &Row, out: &mut Output) -> Result<()> {
        self.check_width(row)?;
        if self.is_header(row) {
            out.warn("skipped a repeat of the header");
            return Ok(());
        }
        if row.cell(0).eq_ignore_ascii_case("total") && row.cells().any(str::is_empty) {
            out.warn("this looks like a row of totals, and is read like any other row");
        }
        self.notation.learn(row.cells());
        self.json.clear();
        for (column, cell) in self.columns.iter_mut().zip(row.cells()) {
            column.append(cell, &self.notation, &mut self.json, out)?;
        }
        self.json.push(b'}');

        let text = |index: usize| match self.columns[index].number.clone() {
            Some(number) => str::from_utf8(&self.json[number]).ok(),
            None => Some(row.cell(index)).filter(|cell| !cell.is_empty()),
        };
        let event_time = match &mut self.time_column {
            Some((index, times)) => Some(times.read(text(*index), |it| out.warn(it))?),
            None => None,
        };
        let key = self.key_column.and_then(text).map(str::as_bytes);
        if let (Some(index), None) = (self.key_column, key)
            && !std::mem::replace(&mut self.has_empty_key, true)
        {
            let name = excerpt(&self.columns[index].name);
            out.warn(format_args!("where {name} is empty, a record has no key"));
        }
        out.push(Record { key, value: Some(&self.json), event_time, ..Record::default() })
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
             that holds the delimiter, or correct the layout with --delimiter or --header-line",
            excerpt(row.cell(row.width() - 1)),
            row.width()
        );
        Ok(())
    }

    /// Files that were joined together repeat the header. In a single column it may be a value.
    fn is_header(&self, row: &Row) -> bool {
        self.columns.len() > 1
            && row.cells().zip(self.header.cells()).all(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

impl Column {
    fn new((index, name): (usize, String)) -> Column {
        let mut prefix = vec![if index == 0 { b'{' } else { b',' }];
        append_string(&name, &mut prefix);
        prefix.push(b':');
        Column { name, prefix, seen: Seen::Nothing, number: None }
    }

    fn append(
        &mut self,
        cell: &str,
        notation: &Notation,
        json: &mut Vec<u8>,
        out: &mut Output,
    ) -> Result<()> {
        json.extend_from_slice(&self.prefix);
        let start = json.len();
        self.number = None;
        if cell.is_empty() {
            json.extend_from_slice(b"null");
            return Ok(());
        }
        let is_number = notation.append(cell, json);
        if is_number.with_context(|| format!("column {}", excerpt(&self.name)))? {
            self.number = Some(start..json.len());
        } else {
            append_string(cell, json);
        }
        self.watch(cell, out);
        Ok(())
    }

    fn watch(&mut self, cell: &str, out: &mut Output) {
        let advice = || advice(cell).filter(|_| self.number.is_none());
        let (line, shown) = match (&self.seen, self.number.is_some()) {
            (Seen::Both, _) | (Seen::Numbers, true) | (Seen::Text { .. }, false) => return,
            (Seen::Nothing, true) => return self.seen = Seen::Numbers,
            (Seen::Text { line, shown }, true) => (*line, shown.clone()),
            // Codes such as 007 are meant to stay text.
            (_, false) if number::is_digits(cell) => return,
            (Seen::Nothing, false) if advice().is_none() => {
                return self.seen = Seen::Text { line: out.line, shown: excerpt(cell) };
            }
            (_, false) => (out.line, excerpt(cell)),
        };
        let why = advice().unwrap_or(", though the column also holds numbers");
        let name = excerpt(&self.name);
        out.warn_about(line, format_args!("{shown} in column {name} is kept as text{why}"));
        self.seen = Seen::Both;
    }
}

/// How to make a number of a cell that is text, but looks like one.
fn advice(cell: &str) -> Option<&'static str> {
    match number::mark_of(cell) {
        Some(Mark::Point) => Some("; to read it as a number, give --decimal point"),
        Some(Mark::Comma) => Some("; to read it as a number, give --decimal comma"),
        None => number::is_accounting_negative(cell)
            .then_some("; if it is a negative number, write it with a minus sign in front"),
    }
}

fn append_string(text: &str, json: &mut Vec<u8>) {
    serde_json::to_writer(json, text).expect("a vector takes any write");
}

/// The fields' names. Spreadsheets and databases capitalise names as they please, so those are put
/// in lower case, whereas nobody writes `userId` by accident.
fn names(header: &Row, keep_case: bool, out: &mut Output) -> Result<Vec<String>> {
    let (mut names, mut taken, mut changed) = (Vec::new(), HashSet::new(), None);
    for (index, cell) in header.cells().take(header.width()).map(str::trim).enumerate() {
        ensure!(
            !cell.contains('\0'),
            "the header holds zero bytes, so this is not text; check the file, or give --encoding"
        );
        let name = match cell {
            "" => format!("column_{}", index + 1),
            _ if !keep_case && cell.starts_with(char::is_uppercase) => {
                changed.get_or_insert(cell);
                cell.to_lowercase()
            }
            _ => cell.to_owned(),
        };
        if !taken.insert(name.clone()) {
            let or = if changed.is_some() {
                ", or give --keep-case if case tells them apart"
            } else {
                ""
            };
            bail!("two columns are named {}; rename one{or}", excerpt(&name));
        }
        names.push(name);
    }
    if let Some(cell) = changed {
        out.warn(format_args!(
            "column names such as {} are put in lower case; to keep them, give --keep-case",
            excerpt(cell)
        ));
    }
    Ok(names)
}

fn find_column(names: &[String], field: &str) -> Result<usize> {
    let field = field.trim();
    let exact = names.iter().position(|name| name == field);
    exact.or_else(|| names.iter().position(|name| same_name(name, field))).with_context(|| {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        format!("the header has no column {}; {}", excerpt(field), suggest_field(field, &names))
    })
}
