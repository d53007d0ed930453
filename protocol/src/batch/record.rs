//! The records inside a batch, read in place without allocating.
//!
//! ```text
//! length  attributes (1 byte)  time delta  offset delta  key  value  header count  (name  value)*
//! ```
//!
//! Numbers are zigzag varints. A key, name or value is its length, or -1 for null, and its bytes.

use bytes::Bytes;

use super::header::{Header, malformed};
use crate::{Offset, Result, Timestamp, varint};

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: Offset,
    /// When the event happened.
    pub event_time: Timestamp,
    /// Its key, or null.
    pub key: Option<&'a [u8]>,
    /// Its value, or null.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
    pub(super) encoded: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record's bytes. They can be copied into any batch with the same base offset and time.
    pub fn encoded(&self) -> &'a [u8] {
        self.encoded
    }
}

/// A record's headers, in order: each a name, and a value or null. Kafka allows a name that is not
/// UTF-8, which is given here as the replacement character, U+FFFD.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// The headers whose [`Headers::encoded`] form is `bytes`.
    pub fn from_encoded(bytes: &'a [u8]) -> Headers<'a> {
        Headers(bytes)
    }

    /// The headers as they lie in the batch.
    pub fn encoded(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a str, Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        let name = str::from_utf8(take_nullable(&mut self.0)??).unwrap_or("\u{fffd}");
        Some((name, take_nullable(&mut self.0)?))
    }
}

/// A batch's records, decompressed, with a cursor at the next one to read.
#[derive(Clone, Debug)]
pub struct Records {
    header: Header,
    bytes: Bytes,
    cursor: Cursor,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    position: usize,
    index: u32,
}

impl Records {
    pub(super) fn new(header: Header, bytes: Bytes) -> Records {
        Records { header, bytes, cursor: Cursor::default() }
    }

    /// The buffer that the records borrow from.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The records from the cursor on. An error is the last item.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>>> {
        let mut cursor = self.cursor;
        std::iter::from_fn(move || cursor.advance(&self.header, &self.bytes))
    }

    /// Reads the record at the cursor and moves past it. An error is the last item.
    #[inline]
    pub fn advance(&mut self) -> Option<Result<Record<'_>>> {
        self.cursor.advance(&self.header, &self.bytes)
    }

    /// Like [`Records::advance`], but at the end or at a malformed record the cursor does not move.
    #[inline(always)]
    pub fn advance_if_sound(&mut self) -> Option<Record<'_>> {
        self.cursor.step(&self.header, &self.bytes)
    }
}

impl Cursor {
    #[inline]
    fn advance<'a>(&mut self, header: &Header, bytes: &'a [u8]) -> Option<Result<Record<'a>>> {
        if let Some(record) = self.step(header, bytes) {
            return Some(Ok(record));
        }
        (self.index < header.count || self.position < bytes.len()).then(|| self.fail(header, bytes))
    }

    #[inline(always)]
    fn step<'a>(&mut self, header: &Header, bytes: &'a [u8]) -> Option<Record<'a>> {
        if self.index == header.count {
            return None;
        }
        let record = parse(header, &bytes[self.position..])?;
        self.position += record.encoded.len();
        self.index += 1;
        Some(record)
    }

    #[cold]
    fn fail<T>(&mut self, header: &Header, bytes: &[u8]) -> Result<T> {
        let (index, count) = (self.index, header.count);
        *self = Cursor { position: bytes.len(), index: count };
        Err(if index == count {
            malformed(format_args!("more data follows the {count} records that it announces"))
        } else {
            malformed(format_args!("record {index} of {count} is cut short or inconsistent"))
        })
    }
}

#[inline(always)]
fn parse<'a>(header: &Header, input: &'a [u8]) -> Option<Record<'a>> {
    let mut after = input;
    let mut fields = take_nullable(&mut after)??;
    let _attributes = fields.split_off_first()?;
    let event_time = header.event_time(varint::take(&mut fields)?);
    let delta =
        u32::try_from(varint::take(&mut fields)?).ok().filter(|&delta| delta < header.span)?;
    let key = take_nullable(&mut fields)?;
    let value = take_nullable(&mut fields)?;
    let header_count = u64::try_from(varint::take(&mut fields)?).ok()?;
    let mut unchecked = fields;
    for _ in 0..header_count {
        let _name = take_nullable(&mut unchecked)??;
        let _value = take_nullable(&mut unchecked)?;
    }
    if !unchecked.is_empty() {
        return None;
    }
    Some(Record {
        offset: header.base_offset + u64::from(delta),
        event_time,
        key,
        value,
        headers: Headers(fields),
        encoded: &input[..input.len() - after.len()],
    })
}

/// The outer `None` means malformed, and the inner one null.
#[inline(always)]
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}
