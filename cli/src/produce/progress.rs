//! The progress bar. It is drawn on standard error only if that is a terminal and nobody is typing
//! the input there, and it leaves nothing behind.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressBarIter, ProgressStyle};

use crate::exit;
use crate::input::Source;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

pub struct Progress(ProgressBar);

impl Progress {
    /// Measures `source` in bytes as they are stored, so that gzip has a known end too.
    pub fn start(source: &Source) -> Progress {
        let is_typed = source.file.is_terminal();
        if is_typed {
            exit::note("type a record on each line, and end with Ctrl-D");
        }
        if is_typed || !io::stderr().is_terminal() {
            return Progress(ProgressBar::hidden());
        }
        let (bar, template) = match source.size {
            Some(size) => (ProgressBar::new(size), "{wide_bar} {percent}%  {msg}  {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {bytes}  {msg}"),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        if source.size.is_some() {
            bar.set_message("checking");
        }
        bar.enable_steady_tick(REDRAW_INTERVAL);
        Progress(bar)
    }

    /// `input`, moving the bar as it is read. A file moves it twice, since it is checked first.
    pub fn watch<R: Read>(&self, input: R) -> ProgressBarIter<R> {
        self.0.wrap_read(input)
    }

    pub fn set_stored(&self, records: u64) {
        if records > 0 && !self.0.is_hidden() {
            self.0.set_message(format!("{} stored", HumanCount(records)));
        }
    }

    /// Prints a line above the bar.
    pub fn note(&self, message: impl std::fmt::Display) {
        self.0.suspend(|| exit::note(message));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
