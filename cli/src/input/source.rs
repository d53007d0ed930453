//! Opens the input, and decompresses gzip, which is recognised by its first bytes and not by a
//! name.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

use super::blocks::{READ_BYTES, read_some};

/// The magic number, and the only compression method there is.
const GZIP: &[u8] = b"\x1f\x8b\x08";

/// An open file, or standard input.
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// How many bytes are left to read, if it is a regular file.
    pub size: Option<u64>,
    /// Unbuffered, so that a read returns what a pipe has.
    pub file: File,
}

impl Source {
    /// Opens `path`, or standard input if there is none or it is `-`.
    pub fn open(path: Option<&Path>) -> Result<Source> {
        let (name, file) = match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => {
                let stdin = io::stdin().as_fd().try_clone_to_owned();
                ("standard input".to_owned(), stdin.map(File::from))
            }
        };
        let (metadata, mut file) = file
            .and_then(|file| Ok((file.metadata()?, file)))
            .with_context(|| format!("cannot open {name}"))?;
        ensure!(!metadata.is_dir(), "{name} is a folder; name a file in it");
        let size = metadata
            .is_file()
            .then(|| metadata.len().saturating_sub(file.stream_position().unwrap_or(0)));
        Ok(Source { name, size, file })
    }
}

/// `input`, decompressed if it is gzip.
pub fn gunzip<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let head = peek(&mut input, |head| head.len() >= GZIP.len() || !GZIP.starts_with(head))?;
    let is_gzip = head.starts_with(GZIP);
    let input = resume(head, input);
    Ok(if is_gzip { Box::new(Gzip(MultiGzDecoder::new(input))) } else { Box::new(input) })
}

/// Reads until what has come is `enough`, fills one read's buffer, or is all that there is.
pub fn peek(input: &mut impl Read, enough: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let (mut head, mut len) = (vec![0; READ_BYTES], 0);
    while len < head.len() && !enough(&head[..len]) {
        match read_some(input, &mut head[len..])? {
            0 => break,
            count => len += count,
        }
    }
    head.truncate(len);
    Ok(head)
}

/// `input` with the `head` that [`peek`] took put back.
pub fn resume(head: Vec<u8>, input: impl Read) -> impl Read {
    Cursor::new(head).chain(input)
}

/// A reader that stays at its end once it has reached it. A terminal does not, and would need a
/// Ctrl-D for each step that looks ahead.
pub struct Fused<R>(pub Option<R>);

impl<R> Fused<R> {
    pub fn has_ended(&self) -> bool {
        self.0.is_none()
    }
}

impl<R: Read> Read for Fused<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(input) = &mut self.0 else { return Ok(0) };
        let count = input.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            self.0 = None;
        }
        Ok(count)
    }
}

/// Says that an error is gzip's, which flate2's own messages leave out.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None if error.kind() == io::ErrorKind::WouldBlock => error,
            None => io::Error::other(format!(
                "the gzip data is cut short or damaged ({error}); get the file again"
            )),
        })
    }
}

/// Whether `error` only means that a pipe's sample ends here.
pub(super) fn is_pause(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::WouldBlock)
}
