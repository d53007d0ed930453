//! What an admin command prints: text for a person or, with `--json`, one line for a program.
//!
//! A command gives both forms from the same data in one call. Scripts rely on the names in the
//! JSON.

pub mod human;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};
use tidelog_client::{Error, TopicPartition};

pub use table::{Table, optional};

use crate::{escape, exit};

/// Flatten this into a command's arguments.
#[derive(Clone, Copy, clap::Args)]
pub struct Printer {
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

impl Printer {
    /// Prints `json` or `text`. A closed pipe is no error, so that it cannot hide a failure that the
    /// command has yet to return.
    pub fn print(self, json: impl Serialize, text: impl Display) -> Result<()> {
        let text = if self.json {
            let mut line = Vec::new();
            escape::append_json(&mut line, &serde_json::to_string(&json)?);
            line.push(b'\n');
            line
        } else {
            escape::lines(&text.to_string()).into_bytes()
        };
        write_stdout(&text)
    }
}

/// Unlike `print!`, this does not panic when the reader has gone.
pub fn write_stdout(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if exit::is_closed_pipe(&error) => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Adds the error of a partition that is out of service to its JSON, and makes its `figures` null.
pub fn with_outage(mut row: Value, error: Option<&Error>, figures: &[&str]) -> Value {
    if let Some(error) = error {
        figures.iter().for_each(|name| row[name] = Value::Null);
        row["error"] = error.to_string().into();
    }
    row
}

/// Returns partitions as JSON objects.
pub fn partitions(partitions: &[TopicPartition]) -> Value {
    partitions.iter().map(|it| json!({ "topic": it.topic, "partition": it.partition })).collect()
}

/// A duration as JSON has it.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
