//! Decides which cells are numbers. No digit is ever changed: a number that JSON can hold keeps
//! its text, and one in a local notation only loses its thousands separators and gets a point.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use crate::input::options::Mark;

/// Thousands separators that go with either decimal mark: no-break, narrow and thin spaces, and
/// the Swiss apostrophe. A plain space is not one, as it also parts telephone numbers.
const SEPARATORS: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// How a cell reads as a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// It is the same number with either decimal mark, as `1234` is.
    Either,
    /// It is a number only with this mark, as `12,5` is.
    Only(Mark),
    /// It is a different number with each mark, as `1.234` is.
    Ambiguous,
}

/// How `cell` reads as a number, if it is one.
pub fn reading(cell: &str) -> Option<Reading> {
    let cell = &*in_ascii(cell);
    let is_json = is_json(cell);
    if is_json && !cell.contains('.') {
        return Some(Reading::Either);
    }
    match (Local::parse(cell, Mark::Point), Local::parse(cell, Mark::Comma)) {
        (Some(a), Some(b)) => Some(if a == b { Reading::Either } else { Reading::Ambiguous }),
        (None, Some(_)) => Some(Reading::Only(Mark::Comma)),
        (point, None) => (point.is_some() || is_json).then_some(Reading::Only(Mark::Point)),
    }
}

/// Appends `cell` to `json` and returns true, if it is a number with this mark.
pub fn append(cell: &str, mark: Mark, json: &mut Vec<u8>) -> bool {
    let cell = &*in_ascii(cell);
    if is_json(cell) && (mark == Mark::Point || !cell.contains('.')) {
        json.extend_from_slice(cell.as_bytes());
        return true;
    }
    let Some(number) = Local::parse(cell, mark) else { return false };
    number.append(json);
    true
}

/// `cell` as JSON, if it is a number with this mark.
pub fn to_json(cell: &str, mark: Mark) -> Option<String> {
    let mut json = Vec::new();
    append(cell, mark, &mut json).then(|| String::from_utf8_lossy(&json).into_owned())
}

/// Whether `cell` is a whole number that JSON takes as it is. Most numbers are, so this is a quick
/// test to try first.
pub fn is_plain_integer(cell: &str) -> bool {
    const MAX_DIGITS: usize = 20;
    match cell.as_bytes() {
        [b'0'] => true,
        [b'-', b'1'..=b'9', rest @ ..] | [b'1'..=b'9', rest @ ..] => {
            rest.len() < MAX_DIGITS && rest.iter().all(u8::is_ascii_digit)
        }
        _ => false,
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
    bracketed.or(cell.strip_suffix('-')).and_then(reading).is_some()
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
