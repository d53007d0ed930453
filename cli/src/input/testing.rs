//! Runs the readers on bytes in memory, with flags as the command line takes them.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use clap::Parser;

use super::{Chunk, Options};

/// All that came of reading an input.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub lines: Vec<u64>,
    pub keys: Vec<Option<String>>,
    pub bytes: Vec<Vec<u8>>,
    pub times: Vec<Option<i64>>,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

impl Outcome {
    fn add(&mut self, mut chunk: Chunk) -> anyhow::Result<()> {
        self.warnings.append(&mut chunk.warnings);
        for (line, record) in chunk.records() {
            self.lines.push(line);
            self.keys.push(record.key.map(|key| String::from_utf8_lossy(key).into_owned()));
            self.bytes.push(record.value.unwrap_or_default().to_vec());
            self.times.push(record.event_time);
        }
        Ok(())
    }

    /// The values of an input that had no error.
    #[track_caller]
    pub fn values(&self) -> Vec<&str> {
        assert_eq!(self.error, None);
        self.bytes.iter().map(|value| str::from_utf8(value).unwrap()).collect()
    }

    /// Asserts that reading stopped at `line`, after `records`, with each of `words` in the message.
    #[track_caller]
    pub fn assert_stopped(&self, line: u64, records: usize, words: &[&str]) {
        let error = self.error.as_ref().unwrap_or_else(|| panic!("no error in {self:?}"));
        assert!(error.starts_with(&format!("line {line}: ")), "{error}");
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
        assert_eq!(self.bytes.len(), records, "{error}");
    }

    /// Asserts that there was one warning, with each of `words` in it.
    #[track_caller]
    pub fn assert_warned(&self, words: &[&str]) {
        let [warning] = &self.warnings[..] else { panic!("not one warning in {self:?}") };
        assert!(words.iter().all(|word| warning.contains(word)), "{warning}");
    }
}

/// Asserts that reading stops at `line` with each of `words` in the message: in a pipe after
/// `records`, and in a file before any.
#[track_caller]
pub fn assert_refused(
    flags: &str,
    input: impl AsRef<[u8]>,
    line: u64,
    records: usize,
    words: &[&str],
) {
    read_piped(flags, &input).assert_stopped(line, records, words);
    read(flags, &input).assert_stopped(line, 0, words);
}

pub fn options(flags: &str) -> Options {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        options: Options,
    }
    Command::try_parse_from(["produce"].into_iter().chain(flags.split_whitespace()))
        .unwrap()
        .options
}

/// Reads `input` as a file.
pub fn read(flags: &str, input: impl AsRef<[u8]>) -> Outcome {
    let (options, mut outcome) = (options(flags), Outcome::default());
    let (file, format) = (io::Cursor::new(input.as_ref()), options.format(None).unwrap());
    let ended = super::read_file(file, format, &options, |_| Ok(()), |it| outcome.add(it));
    Outcome { error: ended.err().map(|error| error.to_string()), ..outcome }
}

/// Reads `input` as a pipe that never pauses.
pub fn read_from(flags: &str, input: impl Read) -> Outcome {
    let outcome = RefCell::default();
    collect(flags, input, true, &outcome);
    outcome.into_inner()
}

pub fn read_piped(flags: &str, input: impl AsRef<[u8]>) -> Outcome {
    read_from(flags, input.as_ref())
}

/// Reads a pipe that pauses after each piece, and tells how many records were out at each pause.
pub fn read_live(flags: &str, pieces: &[impl AsRef<[u8]>]) -> (Outcome, Vec<usize>) {
    struct Pipe<F>(F);
    impl<F: FnMut(&mut [u8]) -> usize> Read for Pipe<F> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            Ok((self.0)(buffer))
        }
    }
    let (outcome, mut counts) = (RefCell::<Outcome>::default(), Vec::new());
    let pipe = Pipe(|mut buffer: &mut [u8]| {
        let piece = pieces.get(counts.len()).map_or(&[][..], AsRef::as_ref);
        counts.push(outcome.borrow().bytes.len());
        buffer.write_all(piece).unwrap();
        piece.len()
    });
    collect(flags, pipe, false, &outcome);
    assert!(counts.len() <= pieces.len() + 1, "a terminal would have needed a second Ctrl-D");
    (outcome.into_inner(), counts.split_off(1))
}

fn collect(flags: &str, pipe: impl Read, is_ready: bool, outcome: &RefCell<Outcome>) {
    let options = options(flags);
    let (format, deliver) = (options.format(None).unwrap(), |it| outcome.borrow_mut().add(it));
    let ended = super::read_pipe(pipe, |_| is_ready, format, &options, deliver);
    outcome.borrow_mut().error = ended.err().map(|error| error.to_string());
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub fn utf16be(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
