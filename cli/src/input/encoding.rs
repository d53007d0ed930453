//! Turns the input's bytes into UTF-8. Text is UTF-8 already, unless its byte order mark or
//! `--encoding` says otherwise. Nothing is guessed, since one legacy encoding looks like another.

use std::io::{self, Read};
use std::str::FromStr;

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::blocks::READ_BYTES;
use super::source;

/// Files that are mistaken for text, by their first bytes.
const NOT_TEXT: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`"),
    (b"\xfd7zXZ\0", "compressed with xz; pipe it through `xz -dc`"),
    (b"BZh91AY&SY", "compressed with bzip2; pipe it through `bzip2 -dc`"),
    (b"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"),
    (b"\xff\xfe\0\0", "UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32; save it as UTF-8"),
];
/// Enough for the longest of those, and for any byte order mark.
const HEAD_BYTES: usize = 10;

/// The value of `--encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Bytes, with nothing unpacked and nothing removed.
    Raw,
    /// Text in this encoding.
    Text(&'static Encoding),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(label: &str) -> Result<Choice, Self::Err> {
        match Encoding::for_label_no_replacement(label.as_bytes()) {
            Some(encoding) => Ok(Choice::Text(encoding)),
            None if label == "raw" => Ok(Choice::Raw),
            None => Err("name an encoding such as utf-8, utf-16le, windows-1251 or gbk, or raw"),
        }
    }
}

/// `input` without its compression and byte order mark, as UTF-8. Bytes that are meant to be UTF-8
/// already are passed on unchecked, because `lines` may be binary.
pub fn open<'a>(
    input: impl Read + 'a,
    must_be_text: bool,
    choice: Option<Choice>,
) -> Result<Box<dyn Read + 'a>> {
    let chosen = match choice {
        Some(Choice::Raw) => return Ok(Box::new(input)),
        Some(Choice::Text(encoding)) => Some(encoding),
        None => None,
    };
    let mut input = source::gunzip(input)?;
    let head = source::peek(&mut input, |head| {
        head.len() >= HEAD_BYTES || memchr::memchr2(b'\n', b'\r', head).is_some()
    })?;
    if must_be_text
        && let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| head.starts_with(magic))
    {
        bail!("the input is {what}");
    }
    let encoding = Encoding::for_bom(&head).map(|(encoding, _)| encoding).or(chosen);
    let input = source::resume(head, input);
    // The decoder waits for three bytes, which would hold back a live pipe's short first line.
    let Some(encoding) = encoding else { return Ok(Box::new(input)) };
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
        .utf8_passthru(true)
        .strip_bom(true)
        .build_with_buffer(input, vec![0; READ_BYTES / 4])?;
    Ok(match encoding == UTF_8 {
        true => Box::new(text),
        false => Box::new(Lossless { text, encoding, has_failed: false }),
    })
}

/// Fails at the first U+FFFD, which the decoder writes in place of bytes that are not valid.
struct Lossless<R> {
    text: R,
    encoding: &'static Encoding,
    has_failed: bool,
}

impl<R: Read> Read for Lossless<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.has_failed {
            let count = self.text.read(buffer)?;
            let replaced = memchr::memmem::find(&buffer[..count], "\u{fffd}".as_bytes());
            self.has_failed = replaced.is_some();
            if replaced != Some(0) {
                return Ok(replaced.unwrap_or(count));
            }
        }
        Err(io::Error::other(format!(
            "the text is not valid {}; name its encoding with --encoding, or save it as UTF-8",
            self.encoding.name()
        )))
    }
}
