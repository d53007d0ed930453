//! The `lines` format: a record is a line's bytes, whatever they are, without its LF or CRLF.

use anyhow::{Context, Result};
use memchr::memmem::Finder;

use super::blocks::{self, Blocks};
use super::chunk::{Output, Record};
use super::messages::excerpt;
use super::options::Options;

pub fn read(mut blocks: Blocks, options: &Options, out: &mut Output) -> Result<()> {
    let separator = options.key_separator.as_deref().map(Separator::new);
    while let Some(block) = blocks.next()? {
        for line in blocks::lines(block) {
            let line = match line {
                [line @ .., b'\r', b'\n'] | [line @ .., b'\n'] => line,
                _ => {
                    if out.line == 1 && line.contains(&b'\r') {
                        out.warn(
                            "the input has carriage returns but no line feed, so it is one \
                             record; to split it, pipe it through `tr '\\r' '\\n'`",
                        );
                    }
                    line
                }
            };
            let (key, value) = match &separator {
                Some(separator) => {
                    let (key_end, value_start) = separator.find(line)?;
                    (Some(&line[..key_end]), &line[value_start..])
                }
                None => (None, line),
            };
            out.push(Record { key, value: Some(value), ..Record::default() })?;
            out.line += 1;
        }
        out.flush()?;
    }
    Ok(())
}

/// What stands between a key and a value under `-K`.
pub struct Separator<'a>(Finder<'a>);

impl<'a> Separator<'a> {
    pub fn new(text: &'a str) -> Separator<'a> {
        Separator(Finder::new(text))
    }

    /// Where the key ends in `line`, and where the value starts.
    pub fn find(&self, line: &[u8]) -> Result<(usize, usize)> {
        let shown = |bytes| excerpt(&String::from_utf8_lossy(bytes));
        let at = self.0.find(line).with_context(|| {
            let (line, separator) = (shown(line), shown(self.0.needle()));
            format!("{line} has no {separator} to end its key; add one, or leave out -K")
        })?;
        Ok((at, at + self.0.needle().len()))
    }
}
