//! The input as UTF-8 in which every line, the last too, ends with a line feed.
//!
//! Unless a mark or a flag has settled it, the first line that is not ASCII decides between UTF-8
//! and Windows-1252, and a later line that contradicts it is an error.

use anyhow::{Result, bail, ensure};
use encoding_rs::WINDOWS_1252;

use super::blocks::{self, Blocks};
use super::chunk::Output;
use super::excerpt;

/// What the bytes are known to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Unknown,
    Utf8,
    Windows1252,
}

/// A window on the input: the whole lines that have been read and not yet consumed.
pub struct Text<'a> {
    blocks: Blocks<'a>,
    decoder: Decoder,
    window: String,
    /// What lies just past the window. It is raised once the lines before it have been used.
    failure: Option<anyhow::Error>,
}

impl<'a> Text<'a> {
    pub fn new(blocks: Blocks<'a>, charset: Charset) -> Text<'a> {
        let decoder = Decoder { charset, after_cr: false, scratch: Vec::new() };
        Text { blocks, decoder, window: String::new(), failure: None }
    }

    /// The lines not yet consumed. The first of them is line `out.line`.
    pub fn window(&self) -> &str {
        &self.window
    }

    /// Drops the first `bytes` of the window.
    pub fn consume(&mut self, bytes: usize) {
        self.window.drain(..bytes);
    }

    /// Hands on the records so far and then waits for more lines. Returns false at the end.
    pub fn extend(&mut self, out: &mut Output) -> Result<bool> {
        let has_grown = self.extend_while_readable(out)?;
        if !has_grown {
            self.raise_failure(out)?;
        }
        Ok(has_grown)
    }

    /// As [`Text::extend`], but what cannot be read counts as the end, and its error is kept.
    pub fn extend_while_readable(&mut self, out: &mut Output) -> Result<bool> {
        out.flush()?;
        if self.has_failed() {
            return Ok(false);
        }
        match self.blocks.next() {
            Ok(Some(block)) => {
                self.failure = self.decoder.append(block, &mut self.window, out).err();
                return Ok(true);
            }
            Ok(None) => {}
            Err(error) => self.failure = Some(error),
        }
        Ok(false)
    }

    /// Whether the window ends at something that cannot be read.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Fails if the window ends at something that cannot be read. `out.line` stays at the first
    /// line that has made no record, which is where the user must resume.
    pub fn raise_failure(&mut self, out: &Output) -> Result<()> {
        let Some(failure) = self.failure.take() else { return Ok(()) };
        Err(match count_lines(&self.window) {
            0 => failure,
            lines => failure.context(format!("further on, in line {}", out.line + lines)),
        })
    }

    /// Calls `each` with every line that is not blank, without its line end.
    pub fn for_each_line(
        mut self,
        out: &mut Output,
        mut each: impl FnMut(&str, &mut Output) -> Result<()>,
    ) -> Result<()> {
        while self.extend(out)? {
            for line in self.window.split_terminator('\n') {
                let line = without_bom(line);
                if !line.trim_start().is_empty() {
                    each(line, out)?;
                }
                out.line += 1;
            }
            self.window.clear();
        }
        Ok(())
    }
}

/// Files that were joined together have byte order marks in the middle.
pub fn without_bom(line: &str) -> &str {
    line.strip_prefix('\u{feff}').unwrap_or(line)
}

pub fn count_lines(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64
}

struct Decoder {
    charset: Charset,
    /// A line feed that comes next is the second half of a line end.
    after_cr: bool,
    scratch: Vec<u8>,
}

impl Decoder {
    /// Appends a block's lines to `window`, up to the first that is in no known encoding.
    fn append(&mut self, block: &[u8], window: &mut String, out: &mut Output) -> Result<()> {
        let mut block = block;
        if std::mem::replace(&mut self.after_cr, block.ends_with(b"\r")) {
            block = block.strip_prefix(b"\n").unwrap_or(block);
        }
        let block = with_line_feeds(block, &mut self.scratch);
        if let Ok(text) = str::from_utf8(block) {
            if self.charset == Charset::Unknown && !text.is_ascii() {
                self.charset = Charset::Utf8;
            }
            if self.charset != Charset::Windows1252 {
                window.push_str(text);
                return Ok(());
            }
        }
        blocks::lines(block).try_for_each(|line| self.charset.append(line, window, out))
    }
}

impl Charset {
    fn append(&mut self, line: &[u8], window: &mut String, out: &mut Output) -> Result<()> {
        let shown = || excerpt(String::from_utf8_lossy(line).trim_end());
        match (str::from_utf8(line), *self) {
            (Ok(text), _) if text.is_ascii() => window.push_str(text),
            (Ok(text), Charset::Unknown | Charset::Utf8) => {
                *self = Charset::Utf8;
                window.push_str(text);
            }
            (Ok(_), Charset::Windows1252) | (Err(_), Charset::Utf8) => bail!(
                "{} is not in the encoding of the text before it; save the whole file as UTF-8, \
                 or name its encoding with --encoding",
                shown()
            ),
            (Err(_), Charset::Unknown | Charset::Windows1252) => {
                ensure!(
                    is_western(line),
                    "{} is neither UTF-8 nor Western European text; name its encoding, as in \
                     --encoding windows-1251",
                    shown()
                );
                if std::mem::replace(self, Charset::Windows1252) == Charset::Unknown {
                    out.warn_about(
                        out.line + count_lines(window),
                        "the text is not UTF-8 and is read as Windows-1252; for another encoding, \
                         give --encoding",
                    );
                }
                let mut decoder = WINDOWS_1252.new_decoder_without_bom_handling();
                window.reserve(line.len() * 3 + 4);
                let (_, read, _) = decoder.decode_to_string(line, window, true);
                assert_eq!(read, line.len(), "a byte grows to three at most");
            }
        }
        Ok(())
    }
}

/// Any bytes are valid Windows-1252, but Western text has its accents among ASCII letters, while
/// other scripts come as long runs of high bytes, or use codes that it leaves (nearly) unused.
fn is_western(line: &[u8]) -> bool {
    const UNUSED: &[u8] = b"\x81\x82\x83\x88\x8d\x8f\x90\x98\x9d";
    let is_letter = |byte: &u8| *byte > 0xa0;
    !line.iter().any(|byte| UNUSED.contains(byte))
        && !line.windows(4).any(|run| run.iter().all(is_letter))
}

/// `block` with a line feed for each CRLF and CR, and at its end.
fn with_line_feeds<'a>(block: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if block.is_empty() || (block.ends_with(b"\n") && memchr::memchr(b'\r', block).is_none()) {
        return block;
    }
    scratch.clear();
    let mut start = 0;
    for cr in memchr::memchr_iter(b'\r', block) {
        scratch.extend_from_slice(&block[start..cr]);
        if block.get(cr + 1) != Some(&b'\n') {
            scratch.push(b'\n');
        }
        start = cr + 1;
    }
    scratch.extend_from_slice(&block[start..]);
    if !scratch.ends_with(b"\n") {
        scratch.push(b'\n');
    }
    scratch
}
