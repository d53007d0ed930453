//! Filters: a subset of CEL that picks records by their key, value, headers and times.
//!
//! There are no loops, and an expression has a bounded size, so the work for a record is bounded by
//! the expression's size times the record's. Whatever cannot be worked out for a record, such as a comparison with
//! a field that it lacks, is unknown. As in CEL and SQL, `&&` and `||` can do without an unknown side,
//! and a record is picked only if the whole is true.
//!
//! The `cel` crate is used only as the tests' oracle, because it gives positions only for syntax errors,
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
    /// Conditions that are all joined by `&&`, or all by `||`.
    Chain(Join, Vec<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    InList(Box<Expr>, Vec<Value<'static>>),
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

/// The byte offset of a mistake in an expression, and what is wrong there.
struct ParseError(usize, String);

impl Filter {
    /// A blank text gives the filter that picks every record.
    pub fn parse(text: &str) -> Result<Filter> {
        let refuse = |why| ErrorKind::InvalidArgument.because(why);
        if text.len() > MAX_BYTES {
            let place = text.char_indices().take_while(|(at, _)| *at < MAX_BYTES).count() + 1;
            let why = format!("a filter has at most {MAX_BYTES} bytes");
            return Err(refuse(why).with_position(place));
        }
        if text.trim().is_empty() {
            return Ok(Filter::default());
        }
        let expr = parser::parse(text).map_err(|ParseError(at, why)| {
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

/// A filter at work on a series of records. The work ends at a deadline, however costly the filter is.
pub struct FilterRun<'a> {
    filter: &'a Filter,
    topic: &'a str,
    deadline: Instant,
    /// The size of the records that have been judged since the clock was last read.
    untimed_bytes: usize,
    /// The filter's paths that no record has had so far.
    missing: Vec<&'a Path>,
    has_judged: bool,
}

impl<'a> FilterRun<'a> {
    const MAX_UNTIMED_BYTES: usize = 16 << 10;

    pub fn new(filter: &'a Filter, topic: &'a str, deadline: Instant) -> FilterRun<'a> {
        let missing = filter.condition.iter().flat_map(|it| &it.paths).collect();
        FilterRun { filter, topic, deadline, untimed_bytes: 0, missing, has_judged: false }
    }

    /// The fields and headers that the filter names and that none of the judged records had, or
    /// `None` if no expression has judged a record.
    pub fn missing_paths(&self) -> Option<Vec<String>> {
        (self.has_judged && self.filter.condition.is_some())
            .then(|| self.missing.iter().map(|path| path.name.clone()).collect())
    }

    /// Whether the filter picks the record, or `None` if its time is up. The first record is always judged.
    #[inline]
    pub fn picks(&mut self, record: &Record, append_time: Timestamp) -> Option<bool> {
        if self.untimed_bytes > FilterRun::MAX_UNTIMED_BYTES {
            if !self.filter.picks_all() && Instant::now() >= self.deadline {
                return None;
            }
            self.untimed_bytes = 0;
        }
        self.untimed_bytes += record.encoded().len();
        self.has_judged = true;
        self.missing.retain(|path| !eval::has(&path.expr, self.topic, record, append_time));
        Some(self.filter.picks(self.topic, record, append_time))
    }
}
