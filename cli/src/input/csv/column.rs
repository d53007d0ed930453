//! Gives a column one type: number, boolean or text.
//!
//! The survey passes each of a column's cells to it. The column is a number or a boolean only if
//! every cell is one, is empty or marks a missing value, and its numbers share one decimal mark. In
//! a pipe, a later cell may still decide what the survey left open, but may not contradict it.

use anyhow::{Result, anyhow, bail};

use super::number::{self, Reading};
use crate::input::chunk::Output;
use crate::input::messages::excerpt;
use crate::input::options::Mark;

/// These become `null` among numbers and booleans. They match in any letter case.
const MISSING_MARKS: [&str; 4] = ["NA", "n/a", "NaN", "null"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Type {
    /// Every cell so far was empty or a missing mark.
    #[default]
    Unknown,
    Boolean,
    /// With the decimal mark, once a cell has shown it.
    Number(Option<Mark>),
    Text,
}

/// What is known about the decimal mark before any cell is read.
#[derive(Clone, Copy, Default)]
pub struct Notation {
    /// The value of `--decimal`.
    pub given: Option<Mark>,
    /// Commas separate the columns, which shows that the point in `1.234` is a decimal point.
    pub is_comma_separated: bool,
}

/// A cell that a message may have to quote.
struct Example {
    line: u64,
    cell: String,
}

impl Example {
    fn new(cell: &str, line: u64) -> Example {
        Example { line, cell: excerpt(cell) }
    }
}

#[derive(Default)]
pub struct Column {
    pub name: String,
    /// What comes before its value in the object: `{"name":` or `,"name":`.
    prefix: Vec<u8>,
    kind: Type,
    notation: Notation,
    /// The line of the first missing mark.
    first_missing: Option<u64>,
    /// The first number whose value depends on the decimal mark, if no flag or delimiter implies a
    /// mark.
    ambiguous: Option<Example>,
    /// The mark to use if no cell shows one, because some number needs it.
    default_mark: Option<Mark>,
    /// The cell that made the column text, unless that needs no explanation.
    first_text: Option<Example>,
    has_numbers: bool,
    /// What to tell the user when the records are made.
    warning: Option<(u64, String)>,
}

impl Column {
    pub fn new(index: usize, name: String, notation: Notation) -> Column {
        let mut prefix = vec![if index == 0 { b'{' } else { b',' }];
        append_string(&name, &mut prefix);
        prefix.push(b':');
        Column { name, prefix, notation, ..Column::default() }
    }

    pub fn force_text(&mut self) {
        self.kind = Type::Text;
    }

    /// Narrows the column's type to one that `cell` fits.
    #[inline]
    pub fn observe(&mut self, cell: &str, line: u64) {
        match self.kind {
            _ if cell.is_empty() => {}
            Type::Number(_) if number::is_plain_integer(cell) => {}
            Type::Number(Some(Mark::Point)) if number::is_json(cell) => {}
            Type::Text => {
                self.has_numbers |= self.first_text.is_some() && number::is_json(cell);
            }
            _ if is_missing(cell) => self.first_missing = self.first_missing.or(Some(line)),
            Type::Unknown | Type::Boolean if is_boolean(cell) => self.kind = Type::Boolean,
            Type::Unknown => self.observe_number(cell, None, line),
            Type::Number(mark) => self.observe_number(cell, mark, line),
            Type::Boolean => self.become_text(cell, line),
        }
    }

    fn observe_number(&mut self, cell: &str, known: Option<Mark>, line: u64) {
        let Notation { given, is_comma_separated } = self.notation;
        let mark = match number::reading(cell) {
            Some(Reading::Either) => known,
            Some(Reading::Ambiguous) => {
                let is_plain = is_comma_separated && !cell.contains(',');
                match given.or(is_plain.then_some(Mark::Point)) {
                    None if self.ambiguous.is_none() => {
                        self.ambiguous = Some(Example::new(cell, line));
                    }
                    None => {}
                    mark => self.default_mark = mark,
                }
                known
            }
            // A number as JSON writes it is taken under either `--decimal`.
            Some(Reading::Only(mark))
                if known.is_none_or(|known| known == mark)
                    && (given.is_none_or(|given| given == mark) || number::is_json(cell)) =>
            {
                if (known, given, mark) == (None, None, Mark::Comma) && is_comma_separated {
                    let (cell, name) = (excerpt(cell), excerpt(&self.name));
                    let warning = format!(
                        "{cell} makes the comma the decimal mark of column {name}; if its cells \
                         are not numbers, give --text {name}"
                    );
                    self.warning = Some((line, warning));
                }
                Some(mark)
            }
            _ => return self.become_text(cell, line),
        };
        (self.kind, self.has_numbers) = (Type::Number(mark), true);
    }

    fn become_text(&mut self, cell: &str, line: u64) {
        (self.kind, self.warning) = (Type::Text, None);
        if number::is_accounting_negative(cell) {
            let warning = format!(
                "{} makes column {} text; if it is a negative number, write it with a minus sign \
                 in front",
                excerpt(cell),
                excerpt(&self.name)
            );
            self.warning = Some((line, warning));
        } else if !number::is_digits(cell) {
            // Codes such as 02134 are meant to stay text.
            self.first_text = Some(Example::new(cell, line));
        }
    }

    /// Fixes the type that the cells so far have shown. Fails if its decimal mark is in doubt.
    pub fn end_survey(&mut self, out: &mut Output) -> Result<()> {
        match self.kind {
            // A column that has only missing marks is text, since `NA` could also be Namibia's
            // code.
            Type::Unknown if self.first_missing.is_some() => self.kind = Type::Text,
            Type::Number(None) => {
                if let Some(Example { line, cell }) = &self.ambiguous {
                    out.line = *line;
                    bail!(
                        "{cell} in column {name} is one number with a decimal point and another \
                         with a decimal comma, and no other cell tells which; give --decimal \
                         point, --decimal comma or --text {name}",
                        name = excerpt(&self.name)
                    );
                }
                self.kind = Type::Number(self.default_mark);
            }
            Type::Text if self.has_numbers => {
                if let Some(Example { line, cell }) = self.first_text.take() {
                    let name = excerpt(&self.name);
                    let warning = format!("{cell} makes column {name} text, with all its numbers");
                    self.warning = Some((line, warning));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells the user, once, of anything surprising about the column's type.
    pub fn warn(&mut self, out: &mut Output) {
        if let Some((line, warning)) = self.warning.take() {
            out.warn_about(line, warning);
        }
    }

    /// The line of the first missing mark, if such marks become `null`.
    pub fn first_null_mark(&self) -> Option<u64> {
        self.first_missing.filter(|_| self.kind != Type::Text)
    }

    pub fn is_text(&self) -> bool {
        self.kind == Type::Text
    }

    pub fn is_number(&self) -> bool {
        matches!(self.kind, Type::Number(_))
    }

    /// The decimal mark, if a cell has shown it or it was given.
    pub fn mark(&self) -> Option<Mark> {
        match self.kind {
            Type::Number(Some(mark)) => Some(mark),
            _ => self.notation.given,
        }
    }

    /// Appends the column's name and `cell` to an object, and returns where the value starts.
    #[inline]
    pub fn append(
        &mut self,
        cell: &str,
        is_quoted: bool,
        json: &mut Vec<u8>,
        out: &mut Output,
    ) -> Result<usize> {
        json.extend_from_slice(&self.prefix);
        let start = json.len();
        match self.kind {
            Type::Text if is_quoted || !cell.is_empty() => append_string(cell, json),
            _ if cell.is_empty() => json.extend_from_slice(b"null"),
            Type::Number(_) if number::is_plain_integer(cell) => {
                json.extend_from_slice(cell.as_bytes());
            }
            Type::Number(Some(mark)) if number::append(cell, mark, json) => {}
            _ => self.append_other(cell, json, out)?,
        }
        Ok(start)
    }

    /// Appends a cell that is not empty and is no number of a known notation. The survey may not
    /// have seen it, so it is checked against the column's type first.
    fn append_other(&mut self, cell: &str, json: &mut Vec<u8>, out: &mut Output) -> Result<()> {
        let before = self.kind;
        self.observe(cell, out.line);
        self.end_survey(out)?;
        match self.kind {
            Type::Text if before != Type::Unknown => return Err(self.contradiction(cell, before)),
            Type::Text | Type::Unknown => append_string(cell, json),
            _ if is_missing(cell) => json.extend_from_slice(b"null"),
            Type::Boolean => json.extend(cell.bytes().map(|byte| byte.to_ascii_lowercase())),
            Type::Number(mark) => {
                let is_number = number::append(cell, mark.unwrap_or(Mark::Point), json);
                assert!(is_number, "a column stays numeric only if the cell is a number");
            }
        }
        self.warn(out);
        Ok(())
    }

    fn contradiction(&self, cell: &str, settled: Type) -> anyhow::Error {
        let what = match settled {
            Type::Boolean => "is not true or false, as those in the first rows are",
            _ if number::reading(cell).is_some() => {
                "has another decimal mark than the first rows or --decimal gave"
            }
            _ => "is not a number, as those in the first rows are",
        };
        let name = excerpt(&self.name);
        anyhow!("{} in column {name} {what}; correct it, or give --text {name}", excerpt(cell))
    }
}

pub fn is_missing(cell: &str) -> bool {
    MISSING_MARKS.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

pub fn is_boolean(cell: &str) -> bool {
    cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false")
}

fn append_string(text: &str, json: &mut Vec<u8>) {
    serde_json::to_writer(json, text).expect("a vector takes any write");
}
