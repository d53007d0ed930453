//! The values that expressions work with, and how two values compare.

use std::borrow::Cow;
use std::cmp::Ordering;

/// Times and durations are whole milliseconds.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// Wide enough for JSON's ids, which a double would round.
    Int(i128),
    Float(f64),
    /// Any bytes, since a record's key need not be UTF-8.
    Text(Cow<'a, [u8]>),
    /// The text of an object or an array. The slice may go on past its end.
    Json(&'a [u8]),
}

impl<'a> Value<'a> {
    pub fn of_bytes(bytes: Option<&'a [u8]>) -> Value<'a> {
        bytes.map_or(Value::Null, |it| Value::Text(it.into()))
    }

    pub fn of_number(text: &str) -> Option<Value<'static>> {
        text.parse().map(Value::Int).ok().or_else(|| text.parse().map(Value::Float).ok())
    }

    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Text(text) => Value::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn float(&self) -> Option<f64> {
        match *self {
            Value::Int(it) => Some(it as f64),
            Value::Float(it) => Some(it),
            _ => None,
        }
    }

    /// Unknown unless both are numbers, strings or booleans.
    pub fn order(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
            (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
            (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
            _ => self.float()?.partial_cmp(&other.float()?),
        }
    }

    /// Values of different kinds are unequal. Nothing is known of null, or of two objects or arrays.
    pub fn equals(&self, other: &Value) -> Option<bool> {
        match (self, other) {
            (Value::Null, _) | (_, Value::Null) | (Value::Json(_), Value::Json(_)) => None,
            _ => Some(self.order(other) == Some(Ordering::Equal)),
        }
    }
}
