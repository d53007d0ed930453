//! The `json` format. If the input is one array, each element is a record. Otherwise each value
//! is, whether it takes one line or several.
//!
//! Only one element is held at a time, so the array may be of any size. Its digits and escapes are
//! stored as they were written. The white space between tokens is dropped from an element, and from
//! any value of several lines, so that each record prints as one line.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;

use super::blocks::MAX_LINE_BYTES;
use super::chunk::Output;
use super::json_fields::{JsonFields, excerpt_near};
use super::messages::{ZERO_BYTES, excerpt};
use super::text::{Text, count_lines, first_line};

/// What may stand between values. Files that were joined together have byte order marks there.
const SPACE: [char; 5] = [' ', '\t', '\r', '\n', '\u{feff}'];

/// What the parser takes next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// The bracket that opens the array, or else the first of a series of values.
    ArrayOrValue,
    /// A value of a series.
    Value,
    ElementOrEnd,
    Element,
    CommaOrEnd,
    /// The array is closed.
    Nothing,
}

/// `start` is what the input begins with. The survey sets it for the second pass.
pub fn read(
    mut text: Text,
    start: &mut Expect,
    fields: JsonFields,
    out: &mut Output,
) -> Result<()> {
    if out.is_survey() && has_an_array_on_each_line(&mut text, out)? {
        *start = Expect::Value;
    }
    let mut parser = Parser { expect: *start, fields, elements: 0, compact: String::new() };
    loop {
        let used = parser.push_all(text.window(), out)?;
        text.consume(used);
        check_size(text.window().len())?;
        if !text.extend(out)? {
            break;
        }
    }
    let rest = first_line(text.window());
    ensure!(rest.is_empty(), "the input ends inside {}; get the whole file", excerpt(rest));
    ensure!(
        matches!(parser.expect, Expect::ArrayOrValue | Expect::Value | Expect::Nothing),
        "the input ends before its array is closed; get the whole file"
    );
    Ok(())
}

/// Whether the first line is a whole array and another line follows, as in JSON Lines.
fn has_an_array_on_each_line(text: &mut Text, out: &mut Output) -> Result<bool> {
    while text.window().len() <= MAX_LINE_BYTES && text.extend_while_readable(out)? {
        let window = text.window().trim_start_matches(SPACE);
        if !window.is_empty() && !window.starts_with('[') {
            break;
        }
        let line_end = memchr::memchr2(b'\n', b'\r', window.as_bytes()).unwrap_or(window.len());
        let (line, rest) = window.split_at(line_end);
        if !rest.trim_start_matches(SPACE).is_empty() {
            return Ok(serde_json::from_str::<IgnoredAny>(line).is_ok());
        }
    }
    Ok(false)
}

struct Parser<'a, 'o> {
    expect: Expect,
    fields: JsonFields<'a, 'o>,
    elements: u64,
    compact: String,
}

impl Parser<'_, '_> {
    /// Makes records of the values in `text` that are whole, and returns how many bytes it used.
    fn push_all(&mut self, text: &str, out: &mut Output) -> Result<usize> {
        let mut rest = text;
        loop {
            let token = rest.trim_start_matches(SPACE);
            out.line += count_lines(&rest[..rest.len() - token.len()]);
            let len = match token.bytes().next() {
                Some(first) => self.take(first, token, out)?,
                None => None,
            };
            let Some(len) = len else { return Ok(text.len() - token.len()) };
            rest = &token[len..];
        }
    }

    /// Takes the bracket, comma or value with which `text` starts, and returns its length. Returns
    /// `None` if the value is not whole yet.
    fn take(&mut self, first: u8, text: &str, out: &mut Output) -> Result<Option<usize>> {
        self.expect = match (self.expect, first) {
            (Expect::ArrayOrValue, b'[') => Expect::ElementOrEnd,
            (Expect::ElementOrEnd | Expect::CommaOrEnd, b']') => Expect::Nothing,
            (Expect::CommaOrEnd, b',') => Expect::Element,
            (Expect::Element, b']') => bail!("the array ends with a comma; remove it"),
            (Expect::CommaOrEnd, _) => bail!(
                "{} follows element {} without a comma; mend the file",
                excerpt(first_line(text)),
                self.elements
            ),
            (Expect::Nothing, _) => bail!(
                "{} follows the array; remove it, or for a record from each line, give --format \
                 jsonl",
                excerpt(first_line(text))
            ),
            _ => return self.take_value(text, out),
        };
        Ok(Some(1))
    }

    fn take_value(&mut self, text: &str, out: &mut Output) -> Result<Option<usize>> {
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        let value = match values.next() {
            Some(Ok(_)) => &text[..values.byte_offset()],
            Some(Err(error)) if !error.is_eof() => return Err(syntax_error(text, &error, out)),
            _ => return Ok(None),
        };
        check_size(value.len())?;
        let lines = count_lines(value);
        if matches!(self.expect, Expect::ArrayOrValue | Expect::Value) {
            let json = if lines == 0 { value } else { compact(value, &mut self.compact) };
            self.fields.push(None, json, out)?;
            self.expect = Expect::Value;
        } else {
            self.elements += 1;
            let pushed = self.fields.push(None, compact(value, &mut self.compact), out);
            pushed.with_context(|| format!("element {}", self.elements))?;
            self.expect = Expect::CommaOrEnd;
        }
        out.line += lines;
        Ok(Some(value.len()))
    }
}

/// Describes `error`, which is in the value at the start of `text`, and moves `out` to its line.
fn syntax_error(text: &str, error: &serde_json::Error, out: &mut Output) -> anyhow::Error {
    // At a line feed that does not belong, serde_json gives column 0 of the next line.
    let lines_before = error.line().saturating_sub(1 + usize::from(error.column() == 0));
    let line = text.split('\n').nth(lines_before).unwrap_or_default();
    out.line += lines_before as u64;
    let message = error.to_string();
    let why = message.rsplit_once(" at line ").map_or(&*message, |(why, _)| why);
    let fix = match line.contains('\0') {
        true => ZERO_BYTES,
        false => "mend the file, or store any text with --format lines",
    };
    anyhow!("{} is not JSON ({why}); {fix}", excerpt_near(line.trim_end(), error.column()))
}

/// Valid `json` without the white space outside its strings, in `buffer`.
fn compact<'b>(json: &str, buffer: &'b mut String) -> &'b str {
    let (mut in_string, mut is_escaped, mut start) = (false, false, 0);
    buffer.clear();
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if !in_string && byte.is_ascii_whitespace() => {
                buffer.push_str(&json[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    buffer.push_str(&json[start..]);
    buffer
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_LINE_BYTES,
        "the value is longer than the limit of {} MiB; if it wraps an array, unpack that first, \
         as `jq -c '.items[]'` does",
        MAX_LINE_BYTES >> 20
    );
    Ok(())
}
