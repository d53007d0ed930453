//! Reads the input twice: first to survey it, and then to make its records.
//!
//! The survey decides what no single row can tell, such as a column's type. A file is surveyed to
//! its end, so an error anywhere in it is found before any record is made. A pipe may never end, so
//! only its first rows are surveyed, and their bytes are kept for the second pass.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::blocks::{READ_BYTES, read_some};
use super::chunk::{Chunk, Error, Output, Record};
use super::options::{Format, Options};
use super::reader::Reader;
use super::source::{Fused, is_pause};

/// A pipe is judged by this many rows,
const SAMPLE_ROWS: usize = 1000;
/// or by those in this many bytes,
const SAMPLE_BYTES: usize = 16 << 20;
/// or by those that arrive within this time, whichever are fewest.
const SAMPLE_TIME: Duration = Duration::from_millis(500);

/// Reads a regular file from its present position, and hands its records to `deliver` in order.
/// Nothing is delivered unless the whole file can be read and `check` accepts every record.
pub fn read_file(
    mut file: impl Read + Seek,
    format: Format,
    options: &Options,
    mut check: impl FnMut(Record) -> Result<()>,
    deliver: impl FnMut(Chunk) -> Result<()>,
) -> Result<(), Error> {
    let mut reader = Reader::new(format, options);
    let start = file.stream_position()?;
    let mut out = Output::surveying(&mut check);
    let surveyed = reader.pass(Fused(Some(&mut file)), &mut out);
    surveyed.and_then(|()| reader.end_survey(&mut out)).map_err(|cause| out.error(cause))?;

    // Whatever is appended from now on has not been surveyed.
    let len = file.stream_position()? - start;
    file.seek(SeekFrom::Start(start))?;
    make_records(reader, file.take(len), deliver)
}

/// Reads a pipe to its end, blocking, and hands its records to `deliver` in order. `is_ready` waits
/// up to the given time for the pipe to have bytes or to end, and tells whether it did.
pub fn read_pipe(
    pipe: impl Read,
    is_ready: impl Fn(Duration) -> bool,
    format: Format,
    options: &Options,
    deliver: impl FnMut(Chunk) -> Result<()>,
) -> Result<(), Error> {
    let mut reader = Reader::new(format, options);
    let mut sample = Sample { pipe: Fused(Some(pipe)), bytes: Vec::new() };
    let rows = Cell::new(0);
    let mut count = |_: Record| {
        rows.set(rows.get() + 1);
        ensure!(rows.get() < SAMPLE_ROWS, "the sample is complete");
        Ok(())
    };
    while reader.needs_survey() && rows.get() == 0 && sample.bytes.len() < SAMPLE_BYTES {
        sample.read_more()?;
        let deadline = Instant::now() + SAMPLE_TIME;
        let is_ready = || is_ready(deadline.saturating_duration_since(Instant::now()));
        let mut out = Output::surveying(&mut count);
        reader = Reader::new(format, options);
        match reader.pass(Replay { sample: &mut sample, position: 0, is_ready }, &mut out) {
            Err(cause) if rows.get() == 0 && is_pause(&cause) => {}
            Err(cause) if rows.get() == 0 => return Err(out.error(cause)),
            // The second pass meets any other error again, after the records that precede it.
            _ => {
                let mut accept = |_: Record| Ok(());
                let mut out = Output::surveying(&mut accept);
                reader.end_survey(&mut out).map_err(|cause| out.error(cause))?;
                break;
            }
        }
    }
    make_records(reader, io::Cursor::new(sample.bytes).chain(sample.pipe), deliver)
}

fn make_records(
    mut reader: Reader,
    input: impl Read,
    mut deliver: impl FnMut(Chunk) -> Result<()>,
) -> Result<(), Error> {
    let mut out = Output::delivering(&mut deliver);
    let outcome = reader.pass(input, &mut out);
    let flushed = out.flush();
    outcome.and(flushed).map_err(|cause| out.error(cause))
}

/// A pipe, and the bytes that have been taken from it.
struct Sample<R> {
    pipe: Fused<R>,
    bytes: Vec<u8>,
}

impl<R: Read> Sample<R> {
    /// Waits for more bytes, or for the end of the pipe.
    fn read_more(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; READ_BYTES];
        let count = read_some(&mut self.pipe, &mut buffer)?;
        self.bytes.extend_from_slice(&buffer[..count]);
        Ok(())
    }
}

/// Reads a sample from its start, and adds to it while the pipe is ready. After that, a read fails
/// with [`io::ErrorKind::WouldBlock`].
struct Replay<'a, R, F> {
    sample: &'a mut Sample<R>,
    position: usize,
    is_ready: F,
}

impl<R: Read, F: Fn() -> bool> Read for Replay<'_, R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.sample.bytes.len() && !self.sample.pipe.has_ended() {
            if self.position >= SAMPLE_BYTES || !(self.is_ready)() {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            self.sample.read_more()?;
        }
        let count = (&self.sample.bytes[self.position..]).read(buffer)?;
        self.position += count;
        Ok(count)
    }
}
