//! Checks a request against its schema before it is decoded.
//!
//! The decoder reserves memory for whatever count an array announces, so a few bytes could make it
//! allocate gigabytes. Each API therefore lists the [`Field`]s of its request, and a [`Validator`]
//! steps through the bytes first, without allocating. A request is decoded only if every item that
//! it announces is there.

#[cfg(test)]
mod tests;
#[cfg(any(test, fuzzing))]
pub mod writer;

use bytes::Buf;

use crate::net::MAX_ITEMS;

/// Lists the fields of a structure in wire order, under their names in Kafka's message spec.
/// `[INT32]` is an array of values, `[name: STRING]` is an array of structures, and
/// `{ name: STRING }` is a structure that may be null.
macro_rules! fields {
    (@type [$value:ident]) => { Field::of(Type::Values(&$value)) };
    (@type [$($fields:tt)+]) => { Field::of(Type::Structs(fields!($($fields)+))) };
    (@type {$($fields:tt)+}) => { Field::of(Type::NullableStruct(fields!($($fields)+))) };
    (@type $field:ident) => { $field };
    ($($name:ident: $type:tt $(.$option:ident($number:literal))*),+ $(,)?) => {
        &[$(fields!(@type $type).named(stringify!($name))$(.$option($number))*),+]
    };
}
pub(crate) use fields;

#[derive(Clone, Copy)]
pub struct Field {
    name: &'static str,
    kind: Type,
    first_version: i16,
    last_version: i16,
    /// A tagged field stands among the tags at the end of its structure, if it is sent at all.
    tag: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Type {
    /// A value of this many bytes.
    Fixed(usize),
    String,
    Bytes,
    Values(&'static Field),
    Structs(&'static [Field]),
    NullableStruct(&'static [Field]),
}

pub const BOOL: Field = INT8;
pub const INT8: Field = Field::of(Type::Fixed(1));
pub const INT16: Field = Field::of(Type::Fixed(2));
pub const INT32: Field = Field::of(Type::Fixed(4));
pub const INT64: Field = Field::of(Type::Fixed(8));
pub const UUID: Field = Field::of(Type::Fixed(16));
pub const STRING: Field = Field::of(Type::String);
pub const BYTES: Field = Field::of(Type::Bytes);

impl Field {
    pub const fn of(kind: Type) -> Field {
        Field { name: "", kind, first_version: 0, last_version: i16::MAX, tag: None }
    }

    pub const fn named(self, name: &'static str) -> Field {
        Field { name, ..self }
    }

    pub const fn since(self, first_version: i16) -> Field {
        Field { first_version, ..self }
    }

    pub const fn until(self, last_version: i16) -> Field {
        Field { last_version, ..self }
    }

    pub const fn tagged(self, tag: u32) -> Field {
        Field { tag: Some(tag), ..self }
    }

    fn is_always_sent_in(&self, version: i16) -> bool {
        self.tag.is_none() && (self.first_version..=self.last_version).contains(&version)
    }
}

/// What is wrong with a request, and where.
#[derive(Debug, thiserror::Error)]
#[error("{problem}{}{}", if path.is_empty() { "" } else { ", at " }, path.join("."))]
pub struct Malformed {
    problem: &'static str,
    /// The names of the field and of the structures around it, outermost first.
    path: Vec<&'static str>,
}

impl From<&'static str> for Malformed {
    fn from(problem: &'static str) -> Malformed {
        Malformed { problem, path: Vec::new() }
    }
}

impl Malformed {
    fn within(mut self, field: &Field) -> Malformed {
        self.path.insert(0, field.name);
        self
    }
}

const CUT_SHORT: &str = "it ends in the middle of a field";

pub struct Validator<'a> {
    /// The bytes that have not been checked yet.
    pub rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints, and structures end in tags.
    is_flexible: bool,
    /// The array items and tags that have been checked.
    pub items: usize,
}

impl<'a> Validator<'a> {
    pub fn new(bytes: &'a [u8], version: i16, is_flexible: bool) -> Validator<'a> {
        Validator { rest: bytes, version, is_flexible, items: 0 }
    }

    pub fn structure(&mut self, fields: &[Field]) -> Result<(), Malformed> {
        let version = self.version;
        for field in fields.iter().filter(|field| field.is_always_sent_in(version)) {
            self.value(field.kind).map_err(|error| error.within(field))?;
        }
        let tags = if self.is_flexible { self.varint()? as usize } else { 0 };
        for _ in 0..self.count_items(tags)? {
            let (tag, size) = (self.varint()?, self.varint()? as usize);
            // The decoder would make a larger number negative.
            i32::try_from(tag).map_err(|_| "a tag's number is too large")?;
            let payload = self.rest.split_off(..size).ok_or(CUT_SHORT)?;
            // The decoder ignores the size of a tag that it knows, so the size must fit the value.
            if let Some(field) = fields.iter().find(|field| field.tag == Some(tag)) {
                let mut inner = Validator::new(payload, version, true);
                if inner.value(field.kind).is_err() || !inner.rest.is_empty() {
                    return Err(Malformed::from("a tagged field has the wrong size").within(field));
                }
            }
        }
        Ok(())
    }

    fn value(&mut self, kind: Type) -> Result<(), Malformed> {
        match kind {
            Type::Fixed(len) => Ok(self.skip(len)?),
            Type::String => Ok(self.length(2).and_then(|len| self.skip(len))?),
            Type::Bytes => Ok(self.length(4).and_then(|len| self.skip(len))?),
            Type::Values(item) => (0..self.array_len()?).try_for_each(|_| self.value(item.kind)),
            Type::Structs(fields) => {
                (0..self.array_len()?).try_for_each(|_| self.structure(fields))
            }
            Type::NullableStruct(fields) => match self.rest.try_get_i8().map_err(|_| CUT_SHORT)? {
                1 => self.structure(fields),
                -1 => Ok(()),
                _ => Err("a structure is neither there nor null".into()),
            },
        }
    }

    fn array_len(&mut self) -> Result<usize, &'static str> {
        self.length(4).and_then(|count| self.count_items(count))
    }

    fn count_items(&mut self, count: usize) -> Result<usize, &'static str> {
        if count > self.rest.len() {
            return Err("it announces more items than it has bytes");
        }
        self.items += count;
        if self.items > MAX_ITEMS { Err("it has over 500,000 items") } else { Ok(count) }
    }

    /// Reads a length that is `width` bytes wide, or a varint in a flexible version. Null is 0.
    fn length(&mut self, width: usize) -> Result<usize, &'static str> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        match self.rest.try_get_int(width).map_err(|_| CUT_SHORT)? {
            -1 => Ok(0),
            length => usize::try_from(length).map_err(|_| "a length is negative"),
        }
    }

    fn varint(&mut self) -> Result<u32, &'static str> {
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

    fn skip(&mut self, len: usize) -> Result<(), &'static str> {
        self.rest.split_off(..len).map(drop).ok_or("it announces more bytes than it has")
    }
}
