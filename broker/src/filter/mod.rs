//! Filters: a subset of CEL that picks records by their key, value, headers and times.
//!
//! There are no loops, and an expression has a bounded size, so the work for a record is bounded by
//! that times the record's size. Whatever cannot be worked out for a record, such as a comparison with
//! a field that it lacks, is unknown. As in CEL and SQL, `&&` and `||` can do without an unknown side,
//! and a record is picked only if the whole is true.
//!
//! The `cel` crate is the tests' oracle, and no more: it tells positions only for mistakes of syntax,
//! and needs each record's JSON as a tree.

mod eval;
mod json;
mod lexer;
mod parser;
mod paths;
#[cfg(test)]
mod tests;
mod value;

use std::sync::Arc;
use std::time::Duration;

use regex_lite::Regex;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{ErrorKind, Result, Timestamp};
use tokio::time::Instant;

use paths::Path;
use value::Value;

const MAX_BYTES: usize = 4096;

/// Clones are cheap. The default picks every record.
#[derive(Clone, Default)]
pub struct Filter {
    condition: Option<Arc<Condition>>,
    /// The earliest event time that is picked.
    not_before: Option<Timestamp>,
}

struct Condition {
    expr: Expr,
    paths: Vec<Path>,
}

#[derive(Clone)]
enum Expr {
    Constant(Value<'static>),
    Topic,
    Key,
    Value,
    Text,
    EventTime,
    AppendTime,
    Header(String),
    Field(Box<Expr>, json::Name),
    Item(Box<Expr>, usize),
    Has(Box<Expr>),
    Not(Box<Expr>),
    /// All must hold, or any.
    Chain(Join, Vec<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    Among(Box<Expr>, Vec<Value<'static>>),
    Call(Function, Box<Expr>),
    Matches(Box<Expr>, Regex),
}

#[derive(Clone, Copy, PartialEq)]
enum Join {
    And,
    Or,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Add,
    Subtract,
    Multiply,
    Remainder,
    StartsWith,
    EndsWith,
    Contains,
}

#[derive(Clone, Copy)]
enum Function {
    IsNull,
    Size,
    Int,
    Double,
    Timestamp,
    Duration,
}

/// What is wrong with an expression, and at which of its bytes.
struct Mistake(usize, String);

impl Filter {
    /// A blank one picks every record.
    pub fn parse(text: &str) -> Result<Filter> {
        let refuse = |why| ErrorKind::InvalidArgument.because(why);
        if text.len() > MAX_BYTES {
            let place = text.char_indices().take_while(|(at, _)| *at < MAX_BYTES).count() + 1;
            return Err(
                refuse(format!("a filter has at most {MAX_BYTES} bytes")).with_position(place)
            );
        }
        if text.trim().is_empty() {
            return Ok(Filter::default());
        }
        let expr = parser::parse(text).map_err(|Mistake(at, why)| {
            let place = text[..at].chars().count() + 1;
            let rest: String = text[at..].chars().take(20).collect();
            let there = if rest.is_empty() { "its end".to_owned() } else { format!("{rest:?}") };
            refuse(format!("the filter is wrong at character {place} ({there}): {why}"))
                .with_position(place)
        })?;
        let condition = Condition { paths: paths::of(&expr), expr };
        Ok(Filter { condition: Some(Arc::new(condition)), not_before: None })
    }

    /// Also leaves out the records whose event time is before `time`, if there is one.
    pub fn not_before(self, time: Option<Timestamp>) -> Filter {
        Filter { not_before: time, ..self }
    }

    pub fn picks_all(&self) -> bool {
        self.condition.is_none() && self.not_before.is_none()
    }

    fn picks(&self, topic: &str, record: &Record, append_time: Timestamp) -> bool {
        self.not_before.is_none_or(|time| time <= record.event_time)
            && (self.condition.as_ref())
                .is_none_or(|it| eval::picks(&it.expr, topic, record, append_time))
    }
}

/// A filter's work for one reply, which ends after a while. A reader who has gone, or has lost its
/// right, is thus noticed however costly its filter is.
pub struct Shift<'a> {
    filter: &'a Filter,
    topic: &'a str,
    ends: Instant,
    /// Since the clock was last read.
    bytes: usize,
    /// The filter's paths that no record has had so far.
    missing: Vec<&'a Path>,
    has_judged: bool,
}

impl<'a> Shift<'a> {
    const LENGTH: Duration = Duration::from_millis(100);
    const BYTES_UNTIMED: usize = 16 << 10;

    pub fn new(filter: &'a Filter, topic: &'a str) -> Shift<'a> {
        let missing = filter.condition.iter().flat_map(|it| &it.paths).collect();
        let ends = Instant::now() + Shift::LENGTH;
        Shift { filter, topic, ends, bytes: 0, missing, has_judged: false }
    }

    /// The fields and headers that the filter names and that none of the judged records had. It is
    /// `None` if no expression has judged a record.
    pub fn missing_paths(&self) -> Option<Vec<String>> {
        (self.has_judged && self.filter.condition.is_some())
            .then(|| self.missing.iter().map(|path| path.name.clone()).collect())
    }

    pub fn is_over(&self) -> bool {
        !self.filter.picks_all() && Instant::now() >= self.ends
    }

    /// `None` if the record has to wait for the next reply. The first never does.
    #[inline]
    pub fn picks(&mut self, record: &Record, append_time: Timestamp) -> Option<bool> {
        if self.bytes > Shift::BYTES_UNTIMED {
            if self.is_over() {
                return None;
            }
            self.bytes = 0;
        }
        self.bytes += record.encoded().len();
        self.has_judged = true;
        self.missing.retain(|path| !eval::has(&path.expr, self.topic, record, append_time));
        Some(self.filter.picks(self.topic, record, append_time))
    }
}
