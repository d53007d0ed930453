//! How a command ends: status 0 on success, 1 on any failure and 2 on wrong usage.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::escape;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error for wrong usage that clap cannot see, such as flags that do not suit an input's format.
pub fn usage(message: impl Display) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Prints a line on standard error with its control characters escaped. Unlike `eprintln!`, it
/// does not panic when nobody is listening.
pub fn note(message: impl Display) {
    let line = format!("{}\n", escape::lines(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// The failures of a command that works on several things, and goes on when one of them fails.
#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    /// Returns the value of `outcome`, or remembers its error.
    pub fn check<T>(&mut self, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|error| self.0.push(error.to_string())).ok()
    }

    /// Fails, with a line for each failure, if there was any.
    pub fn finish(self) -> anyhow::Result<()> {
        anyhow::ensure!(self.0.is_empty(), self.0.join("\nerror: "));
        Ok(())
    }
}

impl<E: Display> FromIterator<E> for Failures {
    fn from_iter<I: IntoIterator<Item = E>>(errors: I) -> Failures {
        Failures(errors.into_iter().map(|error| error.to_string()).collect())
    }
}

/// Reports a command's outcome. An [`io::Error`] for a closed pipe is no failure: the reader has
/// seen all that it wanted.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

/// Prints the help that was asked for, or what is wrong with the arguments. Left to itself, clap
/// would echo an argument's control characters.
pub fn unparsed(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        return conclude(error.print().map_err(Into::into));
    }
    note(error.to_string().trim_end());
    ExitCode::from(2)
}

/// Whether a write failed because its reader has gone.
pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}
