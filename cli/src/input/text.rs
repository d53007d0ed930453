//! The input as checked UTF-8. A line ends with LF, CRLF or CR, and the last line is given an end
//! if it has none. Line ends are not rewritten, because a quoted CSV cell keeps its own.

use anyhow::{Result, anyhow};

use super::blocks::Blocks;
use super::chunk::Output;
use super::messages::excerpt;

/// How many bytes the error quotes on each side of the first byte that is not UTF-8.
const CONTEXT_BYTES: usize = 25;

/// A window on the input: the blocks that have been read and not yet consumed.
pub struct Text<'a> {
    blocks: Blocks<'a>,
    window: String,
    /// The last block ended with CR, so an LF that comes next belongs to the same line end.
    after_cr: bool,
    /// The error that lies just past the window. It is raised once the lines before it have been
    /// used.
    failure: Option<anyhow::Error>,
}

impl<'a> Text<'a> {
    pub fn new(blocks: Blocks<'a>) -> Text<'a> {
        Text { blocks, window: String::new(), after_cr: false, failure: None }
    }

    /// The text not yet consumed. It starts in line `out.line`.
    pub fn window(&self) -> &str {
        &self.window
    }

    /// Drops the first `bytes` of the window.
    pub fn consume(&mut self, bytes: usize) {
        self.window.drain(..bytes);
    }

    /// Hands on the records so far and then waits for more text. Returns false at the end.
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
        if self.failure.is_some() {
            return Ok(false);
        }
        let mut block = match self.blocks.next() {
            Ok(Some(block)) => block,
            ended => {
                self.failure = ended.err();
                return Ok(false);
            }
        };
        if std::mem::replace(&mut self.after_cr, block.ends_with(b"\r")) && self.window.is_empty() {
            block = block.strip_prefix(b"\n").unwrap_or(block);
        }
        match str::from_utf8(block) {
            Ok(text) => self.window.push_str(text),
            Err(error) => {
                let at = error.valid_up_to();
                let line = memchr::memrchr2(b'\n', b'\r', &block[..at]).map_or(0, |end| end + 1);
                self.window.push_str(&String::from_utf8_lossy(&block[..line]));
                self.failure = Some(not_utf8(&block[line..], at - line));
                return Ok(true);
            }
        }
        if self.blocks.has_ended() {
            self.window.push('\n');
        }
        Ok(true)
    }

    /// Why the window cannot grow, if it ends at something that cannot be read.
    pub fn failure(&self) -> Option<&anyhow::Error> {
        self.failure.as_ref()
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
            for line in lines(&self.window) {
                let line = without_bom(line).trim_end_matches(['\r', '\n']);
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

/// Consumes the lines of the window that lie above `line`.
pub fn skip_to_line(text: &mut Text, line: u64, out: &mut Output) {
    let mut used = 0;
    for above in lines(text.window()).take(line.saturating_sub(out.line) as usize) {
        used += above.len();
        out.line += 1;
    }
    text.consume(used);
}

/// The error for the line at the start of `bytes`, which stops being UTF-8 at byte `at`.
fn not_utf8(bytes: &[u8], at: usize) -> anyhow::Error {
    let line_end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
    let near = &bytes[at.saturating_sub(CONTEXT_BYTES)..line_end.min(at + CONTEXT_BYTES)];
    anyhow!(
        "{} is not UTF-8; name its encoding, as in --encoding windows-1252, or save it as UTF-8",
        excerpt(&String::from_utf8_lossy(near))
    )
}

/// Files that were joined together have byte order marks in the middle.
pub fn without_bom(line: &str) -> &str {
    line.strip_prefix('\u{feff}').unwrap_or(line)
}

/// The lines of `text`, each with its line end if it has one.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let len = match memchr::memchr2(b'\n', b'\r', rest.as_bytes()) {
            Some(end) if rest[end..].starts_with("\r\n") => end + 2,
            Some(end) => end + 1,
            None => rest.len(),
        };
        let line;
        (line, rest) = rest.split_at(len);
        (len > 0).then_some(line)
    })
}

/// The first line of `text`, without its line end.
pub fn first_line(text: &str) -> &str {
    text.split(['\r', '\n']).next().unwrap_or_default()
}

/// How many line ends `text` has.
pub fn count_lines(text: &str) -> u64 {
    lines(text).filter(|line| line.ends_with(['\r', '\n'])).count() as u64
}
