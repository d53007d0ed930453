//! Finds a part of a JSON text, without reading what follows it or allocating.
//!
//! The answer is right if the text is JSON. That is not checked here, since only the records that a
//! filter would pick need the check. Other text gives an arbitrary answer or none.

use std::borrow::Cow;

use memchr::memmem::Finder;
use memchr::{memchr2, memchr3};
use serde::de::{Deserializer, IgnoredAny, Visitor};

use super::value::Value;

/// Some editors begin a file with a byte order mark, which is no part of the JSON in it.
pub fn strip_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn is_valid(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// The value that `text` begins with.
pub fn value(text: &[u8]) -> Option<Value<'_>> {
    let text = text.trim_ascii_start();
    match text.first()? {
        b'{' | b'[' => Some(Value::Json(text)),
        b'"' => Some(Value::Text(string(text)?.0)),
        b't' => Some(Value::Bool(true)),
        b'f' => Some(Value::Bool(false)),
        b'n' => Some(Value::Null),
        _ => Value::of_number(str::from_utf8(&text[..word_len(text)]).ok()?),
    }
}

/// The name of a field that is looked for in many objects.
#[derive(Clone)]
pub struct Name {
    text: String,
    /// Searches for the name in quotes. Only a name that begins with a letter or digit has this, since
    /// the search could otherwise match from the closing quote of another string.
    quoted: Option<Box<Finder<'static>>>,
}

impl Name {
    pub fn new(text: String) -> Name {
        let is_plain = text.starts_with(char::is_alphanumeric) && !text.contains(['"', '\\']);
        let quoted = is_plain.then(|| Finder::new(&format!("\"{text}\"")).into_owned().into());
        Name { text, quoted }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Does what [`field`] does. If nothing before the name is nested or escaped, no parsing is needed.
    pub fn find<'a>(&self, object: &'a [u8]) -> Option<&'a [u8]> {
        let search = |quoted: &Finder| {
            let at = quoted.find(object)?;
            let (before, after) = (object.get(1..at)?, &object[at + quoted.needle().len()..]);
            let is_flat = memchr3(b'{', b'}', b'\\', before).is_none();
            after.trim_ascii_start().strip_prefix(b":").filter(|_| is_flat)
        };
        self.quoted.as_deref().and_then(search).or_else(|| field(object, self.text.as_bytes()))
    }
}

/// The text from the value of the first field with this name.
pub fn field<'a>(object: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    parts(object).find(|(key, _)| key.as_deref() == Some(name)).map(|(_, rest)| rest)
}

/// An object's names, each with where its value begins; or where an array's items begin.
pub fn parts(container: &[u8]) -> impl Iterator<Item = (Option<Cow<'_, [u8]>>, &[u8])> {
    let (is_object, mut last) = (container.first() == Some(&b'{'), None::<&[u8]>);
    std::iter::from_fn(move || {
        let mut rest = match last {
            None => container.get(1..)?,
            Some(last) => skip(last)?.trim_ascii_start().strip_prefix(b",")?,
        }
        .trim_ascii_start();
        let mut name = None;
        if is_object {
            let (found, after) = string(rest)?;
            (name, rest) =
                (Some(found), after.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start());
        } else if *rest.first()? == b']' {
            return None;
        }
        last = Some(rest);
        Some((name, rest))
    })
}

/// The string that `text` begins with, and what follows it.
#[inline]
fn string(text: &[u8]) -> Option<(Cow<'_, [u8]>, &[u8])> {
    let (len, has_escapes) = string_len(text)?;
    let found = if has_escapes {
        let mut parser = serde_json::Deserializer::from_slice(&text[..len]);
        parser.deserialize_bytes(Unescaped).ok()?.into()
    } else {
        text[1..len - 1].into()
    };
    Some((found, &text[len..]))
}

/// Takes a string as bytes, which can hold half of a surrogate pair, as JSON can.
struct Unescaped;

impl Visitor<'_> for Unescaped {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}

/// The length of the string that `text` begins with, including its quotes, and whether it has escapes.
#[inline]
fn string_len(text: &[u8]) -> Option<(usize, bool)> {
    // Most strings end before a vectorised search would have got going.
    const SHORT: usize = 24;
    let (mut at, mut has_escapes) = (text.starts_with(b"\"").then_some(1)?, false);
    loop {
        let rest = text.get(at..)?;
        let near = rest.iter().take(SHORT).position(|byte| matches!(byte, b'"' | b'\\'));
        at += near.or_else(|| memchr2(b'"', b'\\', rest))?;
        if text[at] == b'"' {
            return Some((at + 1, has_escapes));
        }
        (at, has_escapes) = (at + 2, true);
    }
}

fn word_len(text: &[u8]) -> usize {
    let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
    text.iter().position(ends).unwrap_or(text.len())
}

/// What follows the value that `text` begins with.
#[inline]
fn skip(mut text: &[u8]) -> Option<&[u8]> {
    let mut depth = 0_usize;
    loop {
        let len = match text.first()? {
            b'"' => string_len(text)?.0,
            b'{' | b'[' => {
                depth += 1;
                1
            }
            b'}' | b']' => {
                depth = depth.checked_sub(1)?;
                1
            }
            _ if depth == 0 => word_len(text),
            _ => 1,
        };
        text = &text[len..];
        if depth == 0 {
            return Some(text);
        }
    }
}
