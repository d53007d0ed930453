//! The command line, as a script or a person uses it.

mod commits;
mod consume;
mod filter;
mod general;
mod get;
mod group;
mod log;
mod members;
mod queue;
mod terminal;
mod tombstones;
mod topic;
mod txn;

use std::io::{self, PipeReader};
use std::ops::Range;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Broker, Command, Output, eventually};

/// Shorthand for commands whose arguments have no spaces in them.
pub trait Shell {
    fn sh(&self, line: &str) -> Command;

    #[track_caller]
    fn try_sh(&self, line: &str) -> Output {
        self.sh(line).run()
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.try_sh(line).success()
    }

    /// Asserts this exit status, and that standard error has `hint` in it.
    #[track_caller]
    fn fails(&self, line: &str, code: i32, hint: &str) {
        let stderr = self.try_sh(line).failure(code);
        assert!(stderr.contains(hint), "`{line}` did not say {hint:?}:\n{stderr}");
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        self.sh(line).arg("--json").run().json()
    }

    /// Stores records that are given as `consume --json` prints them.
    #[track_caller]
    fn put(&self, topic: &str, records: impl IntoIterator<Item = Value>) {
        let input: String = records.into_iter().map(|record| format!("{record}\n")).collect();
        self.sh("produce --format records").arg(topic).stdin(input).run().success();
    }

    /// Stores numbers in a partition, each with the event time of as many seconds.
    #[track_caller]
    fn put_numbers(&self, topic: &str, partition: u32, numbers: Range<u64>) {
        let record = |n: u64| {
            let text = n.to_string();
            json!({"partition": partition, "event_time": n * 1000, "key": text, "value": text})
        };
        self.put(topic, numbers.map(record));
    }

    /// The group's bookmarks by topic and partition, if it has any.
    fn committed(&self, group: &str) -> Vec<u64> {
        let output = self.sh("group describe --json").arg(group).run();
        if output.status.success() {
            let rows = output.json()["offsets"].take();
            rows.as_array().unwrap().iter().filter_map(|row| row["committed"].as_u64()).collect()
        } else {
            vec![]
        }
    }
}

impl Shell for Broker {
    fn sh(&self, line: &str) -> Command {
        self.command(&line.split(' ').collect::<Vec<_>>())
    }
}

/// A broker whose topic `t` has the numbers from 0 to 9 in each partition.
fn broker_with_digits(partitions: u32) -> Broker {
    let broker = Broker::start();
    broker.ok(&format!("topic create t -p {partitions}"));
    (0..partitions).for_each(|partition| broker.put_numbers("t", partition, 0..10));
    broker
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn column(rows: &Value, field: &str) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).collect()
}

/// Whether some line of `table` has just these words.
pub fn has_row(table: &str, words: &str) -> bool {
    table.lines().any(|line| line.split_whitespace().eq(words.split(' ')))
}

/// A command whose streams the test has chosen. Dropping it kills the process.
pub struct Process(Child);

impl Process {
    /// Runs `command` into a pipe.
    pub fn piped(command: Command) -> (Process, PipeReader) {
        let (reader, writer) = io::pipe().unwrap();
        (Process::writing_to(command, writer), reader)
    }

    fn writing_to(command: Command, stdout: impl Into<Stdio>) -> Process {
        let mut command = command.into_std();
        Process(command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for its exit status, and for its standard error if that was piped.
    #[track_caller]
    fn wait(&mut self) -> (Option<i32>, String) {
        let status = eventually("the command exits", || self.0.try_wait().unwrap());
        let stderr = self.0.stderr.take().map(|stderr| io::read_to_string(stderr).unwrap());
        (status.code(), stderr.unwrap_or_default())
    }

    #[track_caller]
    pub fn ends_quietly(mut self) {
        assert_eq!(self.wait(), (Some(0), String::new()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
