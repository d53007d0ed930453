//! Records in bulk. A chunk keeps all its bytes in one buffer, so a record costs no allocation.

use std::fmt::Display;
use std::io;
use std::ops::Range;

use anyhow::Result;

use super::blocks::READ_BYTES;

/// A chunk is handed on once it takes this much memory.
const FULL_BYTES: usize = 1 << 20;
/// Warnings past this many are left out.
const MAX_WARNINGS: usize = 20;

/// Why reading stopped. No record that begins on a later line has been delivered.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause:#}")]
pub struct Error {
    line: u64,
    cause: anyhow::Error,
}

/// A failure before the first line has been read.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error { line: 1, cause: error.into() }
    }
}

/// A record as the input gives it. A field that the input does not give is `None`, as is a null key
/// or value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub event_time: Option<i64>,
    pub origin: Origin,
    pub headers: &'a [Header],
}

/// When and where a record was stored in the topic that it was consumed from. Only the `records`
/// format gives this.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub append_time: Option<i64>,
    pub partition: Option<u32>,
    /// How many partitions that topic had.
    pub partition_count: Option<u32>,
}

type Header = (String, Option<Vec<u8>>);

/// Records that follow each other in the input.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    headers: Vec<Header>,
    entries: Vec<Entry>,
    size: usize,
    /// What the user should know about how these records were read.
    pub warnings: Vec<String>,
}

struct Entry {
    line: u64,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    event_time: Option<i64>,
    origin: Origin,
    headers: Range<usize>,
}

impl Chunk {
    /// Each record, after the number of the line on which it begins.
    pub fn records(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        self.entries.iter().map(|entry| {
            let record = Record {
                key: entry.key.clone().map(|range| &self.bytes[range]),
                value: entry.value.clone().map(|range| &self.bytes[range]),
                event_time: entry.event_time,
                origin: entry.origin,
                headers: &self.headers[entry.headers.clone()],
            };
            (entry.line, record)
        })
    }

    fn push(&mut self, line: u64, record: Record) {
        if self.entries.is_empty() {
            self.bytes.reserve(READ_BYTES);
        }
        let key = record.key.map(|key| self.store(key));
        let value = record.value.map(|value| self.store(value));
        let headers = self.headers.len()..self.headers.len() + record.headers.len();
        for header @ (name, value) in record.headers {
            self.size += size_of::<Header>() + name.len() + value.as_ref().map_or(0, Vec::len);
            self.headers.push(header.clone());
        }
        let Record { event_time, origin, .. } = record;
        self.entries.push(Entry { line, key, value, event_time, origin, headers });
        self.size += size_of::<Entry>();
    }

    fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.size += bytes.len();
        start..self.bytes.len()
    }
}

/// Where a format puts its records and warnings.
pub struct Output<'a> {
    /// The line being read, counted from 1, which records, warnings and errors are marked with.
    pub line: u64,
    chunk: Chunk,
    warnings: usize,
    sink: Sink<'a>,
}

enum Sink<'a> {
    /// In the survey, each record is checked and dropped, and so are the warnings.
    Check(&'a mut dyn FnMut(Record) -> Result<()>),
    Deliver(&'a mut dyn FnMut(Chunk) -> Result<()>),
}

impl<'a> Output<'a> {
    pub fn surveying(check: &'a mut dyn FnMut(Record) -> Result<()>) -> Output<'a> {
        Output { line: 1, chunk: Chunk::default(), warnings: 0, sink: Sink::Check(check) }
    }

    pub fn delivering(deliver: &'a mut dyn FnMut(Chunk) -> Result<()>) -> Output<'a> {
        Output { line: 1, chunk: Chunk::default(), warnings: 0, sink: Sink::Deliver(deliver) }
    }

    pub fn is_survey(&self) -> bool {
        matches!(self.sink, Sink::Check(_))
    }

    /// `cause`, as an error in the line being read.
    pub fn error(&self, cause: anyhow::Error) -> Error {
        Error { line: self.line, cause }
    }

    #[inline]
    pub fn push(&mut self, record: Record) -> Result<()> {
        if let Sink::Check(check) = &mut self.sink {
            return check(record);
        }
        self.chunk.push(self.line, record);
        if self.chunk.size >= FULL_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn warn(&mut self, message: impl Display) {
        self.warn_about(self.line, message);
    }

    pub fn warn_about(&mut self, line: u64, message: impl Display) {
        self.warnings += 1;
        if self.warnings <= MAX_WARNINGS {
            let last =
                if self.warnings == MAX_WARNINGS { " (no more warnings follow)" } else { "" };
            self.chunk.warnings.push(format!("line {line}: {message}{last}"));
        }
    }

    /// Delivers the records so far. Call this before any read, since a read may block.
    pub fn flush(&mut self) -> Result<()> {
        let is_empty = self.chunk.entries.is_empty() && self.chunk.warnings.is_empty();
        match &mut self.sink {
            Sink::Deliver(deliver) if !is_empty => deliver(std::mem::take(&mut self.chunk)),
            _ => Ok(()),
        }
    }
}
