//! Finds the input's encoding from its first line, and turns any but UTF-8 into UTF-8.
//!
//! `lines` may be binary, so there it takes far more than a byte order mark to pass for UTF-16.

use std::io::{self, BufRead, BufReader, Read};
use std::str::FromStr;

use anyhow::{Result, bail};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Format;
use super::blocks::READ_BYTES;
use super::source::{self, Fused};
use super::text::Charset;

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

/// The value of `--encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Bytes, with nothing detected and nothing removed.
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

/// `input` without its compression and byte order mark, and what is known of the bytes that remain.
pub fn open<'a>(
    input: impl Read + 'a,
    format: Format,
    choice: Option<Choice>,
) -> Result<(Box<dyn Read + 'a>, Charset)> {
    let chosen = match choice {
        Some(Choice::Raw) => return Ok((Box::new(input), Charset::Unknown)),
        Some(Choice::Text(encoding)) => Some(encoding),
        None => None,
    };
    let mut input = source::gunzip(Fused(Some(input)))?;
    let mut head = source::peek(&mut input, |head| memchr::memchr2(b'\n', b'\r', head).is_some())?;
    let encoding = match format {
        Format::Lines => chosen.or_else(|| detect_in_bytes(&head)),
        _ => detect_in_text(&head, chosen)?,
    };
    if let Some((_, len)) = Encoding::for_bom(&head).filter(|bom| Some(bom.0) == encoding) {
        head.drain(..len);
    }
    let input = source::resume(head, input);
    Ok(match encoding {
        None => (Box::new(input), Charset::Unknown),
        Some(encoding) if encoding == UTF_8 => (Box::new(input), Charset::Utf8),
        Some(encoding) => (Box::new(Transcoder::new(input, encoding)), Charset::Utf8),
    })
}

fn detect_in_text(
    head: &[u8],
    chosen: Option<&'static Encoding>,
) -> Result<Option<&'static Encoding>> {
    if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!("the input is {what}");
    }
    // No header and no JSON holds a zero byte, whereas half of each ASCII character in UTF-16 is one.
    let line = memchr::memchr2(b'\n', b'\r', head).map_or(head.len(), |end| end + 2);
    let zeros = || memchr::memchr_iter(0, &head[..line.min(head.len())]);
    let unmarked = zeros().next().map(|_| {
        let odd = zeros().filter(|at| at % 2 == 1).count();
        if odd * 2 >= zeros().count() { UTF_16LE } else { UTF_16BE }
    });
    Ok(Encoding::for_bom(head).map(|bom| bom.0).or(chosen).or(unmarked))
}

fn detect_in_bytes(head: &[u8]) -> Option<&'static Encoding> {
    match Encoding::for_bom(head) {
        Some((encoding, _)) if encoding == UTF_8 => Some(UTF_8),
        Some((encoding, len)) => is_utf16(&head[len..], encoding, 1).then_some(encoding),
        None => [UTF_16LE, UTF_16BE].into_iter().find(|encoding| is_utf16(head, encoding, 4)),
    }
}

/// Whether `head` is printable text in this form of UTF-16, with at least `min_ascii` ASCII
/// characters, and with more line feeds that way than it has as bytes only.
fn is_utf16(head: &[u8], encoding: &'static Encoding, min_ascii: usize) -> bool {
    const SAMPLE_BYTES: usize = 4096;
    let sample = &head[..head.len().min(SAMPLE_BYTES)];
    let (text, _) = encoding.decode_without_bom_handling(sample);
    // The sample may end inside a character.
    let text = if sample.len() == SAMPLE_BYTES { text.trim_end_matches('\u{fffd}') } else { &text };
    let is_junk = |c: char| c == '\u{fffd}' || (c.is_control() && !"\t\r\n\x1b".contains(c));
    let ascii = text.bytes().filter(u8::is_ascii).count();
    let stray_line_feeds = memchr::memchr_iter(b'\n', sample).count() - text.matches('\n').count();
    !text.contains(is_junk) && ascii >= min_ascii && ascii > stray_line_feeds * 4
}

/// Reads text in any encoding as UTF-8, and fails at the first bytes that the encoding lacks.
struct Transcoder<R> {
    input: BufReader<R>,
    decoder: Decoder,
    state: State,
}

enum State {
    Reading,
    Malformed,
    Ended,
}

impl<R: Read> Transcoder<R> {
    fn new(input: R, encoding: &'static Encoding) -> Transcoder<R> {
        Transcoder {
            // A byte grows to three at most, so one read's text always fits the caller's buffer.
            input: BufReader::with_capacity(READ_BYTES / 4, input),
            decoder: encoding.new_decoder_without_bom_handling(),
            state: State::Reading,
        }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.state {
                State::Reading => {}
                State::Ended => return Ok(0),
                State::Malformed => {
                    return Err(io::Error::other(format!(
                        "the text is not valid {}; name its encoding with --encoding",
                        self.decoder.encoding().name()
                    )));
                }
            }
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            let (outcome, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, buffer, is_last);
            self.input.consume(read);
            match outcome {
                DecoderResult::Malformed(..) => self.state = State::Malformed,
                DecoderResult::InputEmpty if is_last => self.state = State::Ended,
                _ => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
    }
}
