//! Formats a window as a line of JSON or of text, and writes those lines to standard output.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tidelog_client::stream::{Failure, Message, Windowed};

use super::aggregates::{self, Results};
use super::args::Args;
use super::sampler::Key;
use crate::report::human;
use crate::{escape, pipe};

pub struct Row {
    pub window: Windowed<Key, Results>,
    pub is_early: bool,
}

pub struct Columns {
    /// The name of the count's column, and then those of the other aggregates.
    names: Vec<String>,
    has_early: bool,
}

impl Columns {
    pub fn new(args: &Args) -> Columns {
        let aggregates = args.aggregates.flags().map(|(flag, field)| format!("{flag}_{field}"));
        Columns {
            names: ["count".into()].into_iter().chain(aggregates).collect(),
            has_early: args.early.is_some(),
        }
    }

    pub fn message(&self, row: Row) -> Message {
        let key = row.window.key.clone().map(|key| key.into_vec());
        key.into_iter().fold(Message::new(self.json(row)), Message::key)
    }

    fn json(&self, Row { window, is_early }: Row) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        let mut member = |name: &str, value: Value| {
            out.push(if out.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut out, name).expect("text is JSON");
            out.push(b':');
            serde_json::to_writer(&mut out, &value).expect("a value is JSON");
        };
        member("start", window.start.into());
        member("end", window.end.into());
        match window.key.map(|key| String::from_utf8(key.into_vec())).transpose() {
            Ok(key) => member("key", key.into()),
            Err(key) => {
                member("key", Value::Null);
                member("key_base64", BASE64_STANDARD.encode(key.as_bytes()).into());
            }
        }
        self.names
            .iter()
            .zip(aggregates::values(window.value))
            .for_each(|(name, it)| member(name, it));
        if self.has_early {
            member("early", is_early.into());
        }
        out.push(b'}');
        out
    }

    fn heading(&self) -> Vec<u8> {
        let names = self.names.iter().map(|name| &**name).chain(self.has_early.then_some("early"));
        let names = ["start", "end", "key"].into_iter().chain(names);
        aligned(names.map(|name| escape::line(&name.to_uppercase())))
    }

    fn text(&self, Row { window, is_early }: Row) -> Vec<u8> {
        let mut key = Vec::new();
        escape::append(&mut key, window.key.as_ref().map_or(b"-", |key| key));
        let first = [time(window.start), time(window.end), String::from_utf8_lossy(&key).into()];
        let early = self.has_early.then(|| human::yes_or_no(is_early).into());
        aligned(first.into_iter().chain(aggregates::values(window.value).map(cell)).chain(early))
    }
}

/// Pads the cells to fixed widths. Lines are printed as they come, so the widths cannot be fitted
/// to them.
fn aligned(cells: impl Iterator<Item = String>) -> Vec<u8> {
    let widths = [20, 20, 12, 7].into_iter().chain(std::iter::repeat(14));
    let line: String = cells.zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
    line.trim_end().into()
}

fn time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| millis.to_string(), |it| it.to_string())
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Array(top) => {
            let item = |it: &Value| {
                format!("{}={}", it["value"].as_str().unwrap_or_default(), it["count"])
            };
            escape::line(&Vec::from_iter(top.iter().map(item)).join(","))
        }
        number => match number.as_f64().filter(|it| number.is_f64() && it.abs() >= 0.1) {
            Some(fraction) => {
                format!("{fraction:.3}").trim_end_matches('0').trim_end_matches('.').into()
            }
            None => number.to_string(),
        },
    }
}

/// Standard output. Clones share it. Once a write has failed, so does every later one.
#[derive(Clone)]
pub struct SharedStdout(Arc<Mutex<io::Result<BufWriter<Stdout>>>>);

impl SharedStdout {
    pub fn new() -> SharedStdout {
        SharedStdout(Arc::new(Mutex::new(Ok(BufWriter::with_capacity(64 << 10, io::stdout())))))
    }

    pub fn printer(
        &self,
        columns: Columns,
        json: bool,
    ) -> impl FnMut(Row) -> Result<(), Failure> + use<> {
        let (stdout, on_terminal) = (self.clone(), io::stdout().is_terminal());
        let mut heading = (!json).then(|| columns.heading());
        move |row| {
            let mut line = if json { columns.json(row) } else { columns.text(row) };
            if json && on_terminal {
                let plain = std::mem::take(&mut line);
                escape::append_json(&mut line, &String::from_utf8_lossy(&plain));
            }
            let mut lines = heading.take().into_iter().chain([line]);
            Ok(stdout.with(|out| {
                lines.try_for_each(|it| out.write_all(&it).and(out.write_all(b"\n")))
            })?)
        }
    }

    pub fn flush(&self) -> io::Result<()> {
        self.with(BufWriter::flush)
    }

    /// Fails if nobody reads any more, though there is nothing to write.
    pub fn check_reader(&self) -> io::Result<()> {
        self.with(|out| pipe::check_reader(out.get_ref()))
    }

    fn with(&self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.0.lock().expect("no writer panics");
        if let Ok(out) = &mut *state
            && let Err(error) = write(out)
        {
            *state = Err(error);
        }
        state.as_ref().map(drop).map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }
}
