//! Cuts a stream into blocks of whole lines, and holds no more than one line and one read.

use std::io::Read;

use anyhow::{Result, ensure};

use super::source::read_some;

/// How much one read asks for.
pub const READ_BYTES: usize = 256 << 10;

/// The bytes that end a line.
#[derive(Clone, Copy)]
pub enum LineEnds {
    Lf,
    LfOrCr,
}

/// A stream of blocks. Each ends with a line end, except that the last need not.
pub struct Blocks<'a> {
    input: Box<dyn Read + 'a>,
    other_end: u8,
    max_line_bytes: usize,
    buffer: Vec<u8>,
    /// The last block is `buffer[..taken]`, and the start of the next line is `buffer[taken..filled]`.
    taken: usize,
    filled: usize,
    ended: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(input: Box<dyn Read + 'a>, ends: LineEnds, max_line_bytes: usize) -> Blocks<'a> {
        let other_end = match ends {
            LineEnds::Lf => b'\n',
            LineEnds::LfOrCr => b'\r',
        };
        let buffer = Vec::new();
        Blocks { input, other_end, max_line_bytes, buffer, taken: 0, filled: 0, ended: false }
    }

    /// Waits until a line is whole, and returns all the lines that are by then.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= std::mem::take(&mut self.taken);
        while self.taken == 0 && !self.ended {
            self.read()?;
        }
        Ok((self.taken > 0).then(|| &self.buffer[..self.taken]))
    }

    fn read(&mut self) -> Result<()> {
        let start = self.filled;
        if self.buffer.len() < start + READ_BYTES {
            self.buffer.resize(start + READ_BYTES, 0);
        }
        self.filled += read_some(&mut self.input, &mut self.buffer[start..start + READ_BYTES])?;
        let fresh = &self.buffer[start..self.filled];
        let first_end = memchr::memchr2(b'\n', self.other_end, fresh).unwrap_or(fresh.len());
        let line = &self.buffer[..start + first_end];
        ensure!(
            line.strip_suffix(b"\r").unwrap_or(line).len() <= self.max_line_bytes,
            "the line is longer than the limit of {} MiB; split it, or check that the input has \
             line ends",
            self.max_line_bytes >> 20
        );
        self.ended = fresh.is_empty();
        self.taken = match memchr::memrchr2(b'\n', self.other_end, fresh) {
            Some(last_end) => start + last_end + 1,
            None if self.ended => self.filled,
            None => 0,
        };
        Ok(())
    }
}

/// The lines of a block, each with its line feed if it has one.
pub fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = block;
    std::iter::from_fn(move || {
        let len = memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1);
        rest.split_off(..len).filter(|line| !line.is_empty())
    })
}
