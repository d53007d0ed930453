//! Buffered output that knows exactly which records have left the process.
//!
//! A write that blocks cannot say how far it has got. So where the reader can stall, as with a pipe
//! or a terminal, each write waits for room first, and is no larger than a pipe takes whole. It also
//! ends where a record does, unless one record is too large, so that stopping leaves no half line.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use rustix::event::Timespec;
use rustix::pipe::PIPE_BUF;

use crate::pipe;

/// The buffer is full at this many bytes or records. It can overshoot by one record.
const MAX_BYTES: usize = 64 << 10;
const MAX_RECORDS: usize = 8 << 10;
/// How long [`Output::drain`] waits for a reader that takes nothing.
const STALL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Records on their way out, each with a `Receipt` that is handed back once it is written whole.
pub struct Output<Receipt> {
    file: File,
    can_stall: bool,
    bytes: Vec<u8>,
    /// How much of `bytes` has been written.
    written: usize,
    /// Where in `bytes` each unwritten record ends.
    records: VecDeque<(usize, Receipt)>,
}

impl<Receipt> Output<Receipt> {
    /// Standard output, without the line buffer of [`io::Stdout`], which would hide what has been
    /// written.
    pub fn stdout() -> io::Result<Self> {
        Output::new(io::stdout().as_fd().try_clone_to_owned()?)
    }

    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        let kind = file.metadata()?.file_type();
        let can_stall = kind.is_fifo() || kind.is_socket() || file.is_terminal();
        Ok(Output { file, can_stall, bytes: Vec::new(), written: 0, records: VecDeque::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_BYTES || self.records.len() >= MAX_RECORDS
    }

    /// Adds the record that `render` appends to the buffer.
    pub fn push(&mut self, render: impl FnOnce(&mut Vec<u8>) -> Receipt) {
        let receipt = render(&mut self.bytes);
        self.records.push_back((self.bytes.len(), receipt));
    }

    /// Writes until the buffer is empty or the reader stalls.
    pub fn drain(&mut self, mut printed: impl FnMut(Receipt)) -> io::Result<()> {
        loop {
            while let Some((_, receipt)) =
                self.records.pop_front_if(|(end, _)| *end <= self.written)
            {
                printed(receipt);
            }
            if self.is_empty() {
                self.bytes.clear();
                self.written = 0;
                return Ok(());
            }
            if self.can_stall && pipe::wait(&self.file, &STALL_TIMEOUT)?.is_empty() {
                return Ok(());
            }
            match self.file.write(&self.bytes[self.written..self.end_of_next_write()]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => self.written += count,
                Err(e) if matches!(e.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Fails as a write would if the reader has gone, for when there is nothing to write.
    pub fn check_reader(&self) -> io::Result<()> {
        if self.can_stall { pipe::check_reader(&self.file) } else { Ok(()) }
    }

    fn end_of_next_write(&self) -> usize {
        if !self.can_stall {
            return self.bytes.len();
        }
        let limit = self.written + PIPE_BUF;
        match self.records.partition_point(|&(end, _)| end <= limit) {
            0 => limit,
            fitting => self.records[fitting - 1].0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Far more than a pipe holds, in records of `size` bytes that are numbered from 0.
    fn flooded_pipe(size: usize) -> (io::PipeReader, Output<usize>) {
        let (reader, writer) = io::pipe().unwrap();
        let mut output = Output::new(writer.into()).unwrap();
        for number in 0..(4 << 20) / size {
            output.push(|bytes| {
                bytes.resize(bytes.len() + size, b'x');
                number
            });
        }
        (reader, output)
    }

    /// The receipts that a reader who stalls gives rise to, and how many bytes reached it.
    fn stall(size: usize) -> (Vec<usize>, usize) {
        let ((mut reader, mut output), mut receipts) = (flooded_pipe(size), Vec::new());
        output.drain(|receipt| receipts.push(receipt)).unwrap();
        assert!(!output.is_empty());
        drop(output);
        (receipts, reader.read_to_end(&mut Vec::new()).unwrap())
    }

    #[test]
    fn a_stalled_pipe_holds_whole_records_and_each_has_a_receipt() {
        let (receipts, bytes) = stall(100);
        assert!(bytes > 0 && bytes % 100 == 0);
        assert_eq!(receipts, Vec::from_iter(0..bytes / 100));
    }

    #[test]
    fn a_large_record_has_no_receipt_until_it_is_written_whole() {
        let (receipts, bytes) = stall(10_000);
        assert_eq!(receipts, Vec::from_iter(0..bytes / 10_000));
    }

    #[test]
    fn a_closed_pipe_is_noticed_with_or_without_a_write() {
        let (reader, mut output) = flooded_pipe(100);
        output.check_reader().unwrap();
        drop(reader);
        assert_eq!(output.check_reader().unwrap_err().kind(), ErrorKind::BrokenPipe);
        let outcome = output.drain(|_| panic!("nothing was printed"));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}
