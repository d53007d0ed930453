//! Decides which cells are numbers. No digit is ever changed: a number that JSON can hold keeps
//! its text, and one in a local notation only loses its thousands separators and gets a point.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use anyhow::{Result, bail};

use crate::input::excerpt;

/// Thousands separators that go with either decimal mark: no-break, narrow and thin spaces, and
/// the Swiss apostrophe. A plain space is not one, as it also parts telephone numbers.
const SEPARATORS: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// The value of `--decimal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// How a file writes numbers.
pub enum Notation {
    /// As JSON does.
    Plain,
    /// With this mark.
    Given(Mark),
    /// With either mark. These have been seen where they could be nothing else.
    Open { point: bool, comma: bool },
}

impl Notation {
    /// Semicolons between cells are the sign of a spreadsheet that may write decimal commas.
    pub fn new(given: Option<Mark>, delimiter: u8) -> Notation {
        match given {
            Some(mark) => Notation::Given(mark),
            None if delimiter == b';' => Notation::Open { point: false, comma: false },
            None => Notation::Plain,
        }
    }

    /// Notes the marks that a row's cells show.
    pub fn learn<'a>(&mut self, cells: impl Iterator<Item = &'a str>) {
        let Notation::Open { point, comma } = self else { return };
        for cell in cells.map(in_ascii) {
            match (Local::parse(&cell, Mark::Point), Local::parse(&cell, Mark::Comma)) {
                (Some(_), None) => *point = true,
                (None, Some(_)) => *comma = true,
                _ => {}
            }
        }
    }

    /// Appends `cell` to `json` and returns true if it is a number.
    pub fn append(&self, cell: &str, json: &mut Vec<u8>) -> Result<bool> {
        let cell = &*in_ascii(cell);
        let local = match *self {
            Notation::Plain => None,
            Notation::Given(mark) => Local::parse(cell, mark),
            Notation::Open { point, comma } => {
                match (Local::parse(cell, Mark::Point), Local::parse(cell, Mark::Comma)) {
                    (Some(a), Some(b)) if a != b && point == comma => bail!(
                        "{} is {} with a decimal point and {} with a decimal comma; give \
                         --decimal point or --decimal comma",
                        excerpt(cell),
                        a.to_json(),
                        b.to_json()
                    ),
                    (a, b) if comma => b.or(a),
                    (a, b) => a.or(b),
                }
            }
        };
        match local {
            Some(number) => number.append(json),
            None if is_json(cell) => json.extend_from_slice(cell.as_bytes()),
            None => return Ok(false),
        }
        Ok(true)
    }
}

/// `cell` with ASCII for a typeset minus sign and for full-width forms, if it starts with a
/// sign or a digit of that kind.
fn in_ascii(cell: &str) -> Cow<'_, str> {
    const FULL_WIDTH_SHIFT: u32 = '０' as u32 - '0' as u32;
    if !cell
        .strip_prefix('-')
        .unwrap_or(cell)
        .starts_with(|c| matches!(c, '−' | '－' | '０'..='９'))
    {
        return cell.into();
    }
    let narrow = |c| match c {
        '−' => '-',
        '！'..='～' => char::from((c as u32 - FULL_WIDTH_SHIFT) as u8),
        _ => c,
    };
    cell.chars().map(narrow).collect()
}

/// The mark with which `cell` would be a number.
pub fn mark_of(cell: &str) -> Option<Mark> {
    let cell = in_ascii(cell);
    [Mark::Point, Mark::Comma].into_iter().find(|&mark| Local::parse(&cell, mark).is_some())
}

/// Whether `cell` is a number in JSON's grammar that readers of JSON can hold. A code such as
/// `12E345` is not.
pub fn is_json(cell: &str) -> bool {
    fn digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let unsigned = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
    let rest = unsigned.strip_prefix(b"0").or_else(|| digits(unsigned));
    let rest = rest.and_then(|rest| rest.strip_prefix(b".").map_or(Some(rest), digits));
    match rest {
        Some([]) if cell.len() <= f64::MAX_10_EXP as usize => true,
        Some([] | [b'e' | b'E', ..]) => cell.parse().is_ok_and(f64::is_finite),
        _ => false,
    }
}

/// A number as a locale writes it.
#[derive(PartialEq, Eq)]
struct Local<'a> {
    is_negative: bool,
    /// With its thousands separators.
    whole: &'a str,
    /// With its exponent.
    fraction: Option<&'a str>,
}

impl<'a> Local<'a> {
    fn parse(cell: &'a str, mark: Mark) -> Option<Local<'a>> {
        let (mark, separator) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
        let unsigned = cell.strip_prefix('-').unwrap_or(cell);
        if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let (whole, fraction) = match unsigned.split_once(mark) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (unsigned, None),
        };
        let is_separator =
            |c| c == separator || SEPARATORS.contains(&c) || (c == ' ' && fraction.is_some());
        let mut groups = whole.split(is_separator);
        let first = groups.next()?;
        let is_whole = is_digits(first)
            && (whole == "0" || !first.starts_with('0'))
            && groups.all(|group| first.len() <= 3 && group.len() == 3 && is_digits(group))
            && cell.parse::<Ipv4Addr>().is_err();
        let is_negative = unsigned.len() < cell.len();
        (is_whole && fraction.is_none_or(is_fraction) && cell.len() < 200).then_some(Local {
            is_negative,
            whole,
            fraction,
        })
    }

    fn append(&self, json: &mut Vec<u8>) {
        json.extend(self.is_negative.then_some(b'-'));
        json.extend(self.whole.bytes().filter(u8::is_ascii_digit));
        if let Some(fraction) = self.fraction {
            json.push(b'.');
            json.extend_from_slice(fraction.as_bytes());
        }
    }

    fn to_json(&self) -> String {
        let mut json = Vec::new();
        self.append(&mut json);
        String::from_utf8_lossy(&json).into_owned()
    }
}

/// Digits, and perhaps an exponent that is too short to overflow.
fn is_fraction(text: &str) -> bool {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    is_digits(digits) && is_digits(exponent) && exponent.len() <= 2
}

/// Whether `cell` is a negative number as accountants write it, `(5)` or `5-`. It may as well be
/// a footnote or a range, so it is not read as one.
pub fn is_accounting_negative(cell: &str) -> bool {
    let bracketed = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    bracketed.or(cell.strip_suffix('-')).and_then(mark_of).is_some()
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
