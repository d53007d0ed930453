//! Cuts a stream into blocks of whole lines, and holds no more than one line and one read.

use std::io::{self, Read};

use anyhow::{Result, ensure};

/// The longest line or CSV row, which is also the largest batch that a broker takes by default.
pub const MAX_LINE_BYTES: usize = 16 << 20;
/// The longest line of `records`, where JSON's escapes can take six bytes for one.
pub const MAX_RECORD_LINE_BYTES: usize = 128 << 20;
/// How much one read asks for.
pub const READ_BYTES: usize = 256 << 10;

/// The bytes after which a block may end.
#[derive(Clone, Copy)]
pub enum Boundary {
    Lf,
    LfOrCr,
    /// A line end, a comma or a closing bracket, since an array of any size may be on one line.
    /// No number and no character is cut there.
    JsonToken,
}

impl Boundary {
    fn first_in(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Boundary::Lf => memchr::memchr(b'\n', bytes),
            Boundary::LfOrCr => memchr::memchr2(b'\n', b'\r', bytes),
            Boundary::JsonToken => bytes.iter().position(ends_json_token),
        }
    }

    fn last_in(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Boundary::Lf => memchr::memrchr(b'\n', bytes),
            Boundary::LfOrCr => memchr::memrchr2(b'\n', b'\r', bytes),
            Boundary::JsonToken => bytes.iter().rposition(ends_json_token),
        }
    }
}

fn ends_json_token(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r' | b',' | b']' | b'}')
}

/// A stream of blocks. Each ends at a boundary, except that the last need not.
pub struct Blocks<'a> {
    input: Box<dyn Read + 'a>,
    boundary: Boundary,
    max_line_bytes: usize,
    buffer: Vec<u8>,
    /// The last block is `buffer[..taken]`, and the start of the next line is `buffer[taken..filled]`.
    taken: usize,
    filled: usize,
    ended: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(input: Box<dyn Read + 'a>, boundary: Boundary, max_line_bytes: usize) -> Blocks<'a> {
        let buffer = vec![0; READ_BYTES];
        Blocks { input, boundary, max_line_bytes, buffer, taken: 0, filled: 0, ended: false }
    }

    /// Waits until at least one line is complete, and returns all the lines that are.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= std::mem::take(&mut self.taken);
        while self.taken == 0 && !self.ended {
            self.read()?;
        }
        Ok((self.taken > 0).then(|| &self.buffer[..self.taken]))
    }

    /// Whether the end of the input has been met. A block that comes with it has no line end.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    fn read(&mut self) -> Result<()> {
        let start = self.filled;
        if self.buffer.len() < start + READ_BYTES {
            self.buffer.resize(start + READ_BYTES, 0);
        }
        self.filled += read_some(&mut self.input, &mut self.buffer[start..start + READ_BYTES])?;
        let fresh = &self.buffer[start..self.filled];
        let first_end = self.boundary.first_in(fresh).unwrap_or(fresh.len());
        let line = &self.buffer[..start + first_end];
        ensure!(
            line.strip_suffix(b"\r").unwrap_or(line).len() <= self.max_line_bytes,
            "the line is longer than the limit of {} MiB; split it, or check that the input has \
             line ends",
            self.max_line_bytes >> 20
        );
        self.ended = fresh.is_empty();
        self.taken = match self.boundary.last_in(fresh) {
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

/// One read, tried again if a signal interrupts it.
pub fn read_some(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match input.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
