//! Walks a request before it is decoded, and allocates nothing.
//!
//! The decoder reserves memory for whatever count an array announces. So each API states the
//! [`Field`]s of its request, and a request is decoded only if its bytes bear out every count.

#[cfg(test)]
mod tests;
#[cfg(any(test, fuzzing))]
pub mod writer;

use bytes::Buf;

use crate::net::MAX_ITEMS;

#[derive(Clone, Copy)]
pub struct Field {
    kind: Kind,
    /// The versions that have it.
    first: i16,
    last: i16,
}

#[derive(Clone, Copy)]
enum Kind {
    Fixed(usize),
    Text,
    Blob,
    Values(&'static Field),
    Structs(&'static [Field]),
    Optional(&'static [Field]),
    /// The decoder reads a tag that it knows without looking at its size, so the two must agree.
    Tag {
        number: u32,
        len: usize,
    },
    TextTag {
        number: u32,
    },
}

const fn field(kind: Kind) -> Field {
    Field { kind, first: 0, last: i16::MAX }
}

pub const I8: Field = field(Kind::Fixed(1));
pub const BOOL: Field = I8;
pub const I16: Field = field(Kind::Fixed(2));
pub const I32: Field = field(Kind::Fixed(4));
pub const I64: Field = field(Kind::Fixed(8));
pub const UUID: Field = field(Kind::Fixed(16));
pub const TEXT: Field = field(Kind::Text);
pub const BLOB: Field = field(Kind::Blob);
pub const I32S: Field = field(Kind::Values(&I32));
pub const I64S: Field = field(Kind::Values(&I64));
pub const TEXTS: Field = field(Kind::Values(&TEXT));

/// An array of structures.
pub const fn each(fields: &'static [Field]) -> Field {
    field(Kind::Structs(fields))
}

/// A structure, or null.
pub const fn optional(fields: &'static [Field]) -> Field {
    field(Kind::Optional(fields))
}

pub const fn tag(number: u32, len: usize) -> Field {
    field(Kind::Tag { number, len })
}

pub const fn text_tag(number: u32) -> Field {
    field(Kind::TextTag { number })
}

impl Field {
    pub const fn since(self, first: i16) -> Field {
        Field { first, ..self }
    }

    pub const fn until(self, last: i16) -> Field {
        Field { last, ..self }
    }
}

type Outcome<T = ()> = Result<T, &'static str>;

const CUT_SHORT: &str = "it ends in the middle of a field";

pub struct Walk<'a> {
    pub rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints, and structures end in tags.
    is_flexible: bool,
    items_left: usize,
}

impl<'a> Walk<'a> {
    pub fn new(bytes: &'a [u8], version: i16, is_flexible: bool) -> Walk<'a> {
        Walk { rest: bytes, version, is_flexible, items_left: MAX_ITEMS }
    }

    /// How many it has passed, over all arrays and tags.
    pub fn items(&self) -> usize {
        MAX_ITEMS - self.items_left
    }

    pub fn structure(&mut self, fields: &[Field]) -> Outcome {
        let version = self.version;
        let mut present = fields.iter().filter(|it| (it.first..=it.last).contains(&version));
        present.try_for_each(|field| self.field(field))?;
        let tags = if self.is_flexible { self.varint()? as usize } else { 0 };
        for _ in 0..self.admit(tags)? {
            let (given, size) = (self.varint()?, self.varint()? as usize);
            // The decoder would make it negative.
            i32::try_from(given).map_err(|_| "a tag's number is too large")?;
            let payload = self.rest.get(..size).ok_or(CUT_SHORT)?;
            let is_wrong = |it: &Field| match it.kind {
                Kind::Tag { number, len } => number == given && len != size,
                Kind::TextTag { number } if number == given => {
                    let mut inner = Walk::new(payload, version, true);
                    inner.field(&TEXT).is_err() || !inner.rest.is_empty()
                }
                _ => false,
            };
            if fields.iter().any(is_wrong) {
                return Err("a tagged field has the wrong size");
            }
            self.skip(size)?;
        }
        Ok(())
    }

    fn field(&mut self, field: &Field) -> Outcome {
        match field.kind {
            Kind::Fixed(len) => self.skip(len),
            Kind::Text => self.length(2).and_then(|len| self.skip(len)),
            Kind::Blob => self.length(4).and_then(|len| self.skip(len)),
            Kind::Values(item) => (0..self.count()?).try_for_each(|_| self.field(item)),
            Kind::Structs(fields) => (0..self.count()?).try_for_each(|_| self.structure(fields)),
            Kind::Optional(fields) => match self.rest.try_get_i8().map_err(|_| CUT_SHORT)? {
                1 => self.structure(fields),
                -1 => Ok(()),
                _ => Err("a structure is neither there nor null"),
            },
            Kind::Tag { .. } | Kind::TextTag { .. } => Ok(()),
        }
    }

    fn count(&mut self) -> Outcome<usize> {
        self.length(4).and_then(|count| self.admit(count))
    }

    fn admit(&mut self, count: usize) -> Outcome<usize> {
        if count > self.rest.len() {
            return Err("it announces more items than it has bytes");
        }
        self.items_left = self.items_left.checked_sub(count).ok_or("it has over 500,000 items")?;
        Ok(count)
    }

    /// A length that is `width` bytes wide, unless it is a varint. Null counts as 0.
    fn length(&mut self, width: usize) -> Outcome<usize> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        let length = match width {
            2 => self.rest.try_get_i16().map(i32::from),
            _ => self.rest.try_get_i32(),
        };
        match length.map_err(|_| CUT_SHORT)? {
            -1 => Ok(0),
            length => usize::try_from(length).map_err(|_| "a length is negative"),
        }
    }

    fn varint(&mut self) -> Outcome<u32> {
        let mut value = 0_u64;
        for shift in (0..35).step_by(7) {
            let byte = self.rest.try_get_u8().map_err(|_| CUT_SHORT)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| "a length is too large");
            }
        }
        Err("a length is too large")
    }

    fn skip(&mut self, len: usize) -> Outcome {
        self.rest.split_off(..len).map(drop).ok_or("it announces more bytes than it has")
    }
}
