//! The broker's log, on standard error. An event is always one line, whatever text it quotes.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};

use tidelog_config::{LogFormat, LogLevel, LogSettings};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::escape;

/// Starts the log for the rest of the process.
pub fn start(settings: &LogSettings) {
    // Reporting a failed write would panic, and the broker must keep running if its log's reader
    // goes away.
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let layer = match settings.format {
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text => {
            let fields = debug_fn(|out, field, value| {
                let value = escape::line(&format!("{value:?}"));
                match field.name() {
                    "message" => write!(out, "{value}"),
                    name => write!(out, "{name}={value}"),
                }
            });
            layer.with_ansi(wants_colour()).fmt_fields(fields.delimited(" ")).boxed()
        }
    };
    tracing_subscriber::registry().with(layer).with(filter(settings.level)).init();
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Libraries log every HTTP/2 frame at `debug`, so only `trace` lets their detail through.
fn filter(level: LogLevel) -> Targets {
    let (ours, libraries) = match level {
        LogLevel::Error => (LevelFilter::ERROR, LevelFilter::ERROR),
        LogLevel::Warn => (LevelFilter::WARN, LevelFilter::WARN),
        LogLevel::Info => (LevelFilter::INFO, LevelFilter::WARN),
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::WARN),
        LogLevel::Trace => (LevelFilter::TRACE, LevelFilter::DEBUG),
    };
    // The consensus library logs an error for every call to a node that is down. The broker says
    // that once, in its own words.
    let consensus = if ours >= LevelFilter::DEBUG { libraries } else { LevelFilter::OFF };
    // Its own debug lines print whole entries, which hold the hashes of passwords.
    let consensus = consensus.min(LevelFilter::INFO);
    Targets::new()
        .with_target("tidelog", ours)
        .with_target("openraft", consensus)
        .with_default(libraries)
}

/// Makes a panic on any thread end the process. A broken invariant must not leave a broker that
/// answers health checks with a dead writer; a restart recovers from the disk.
pub fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture())
            .filter(|backtrace| backtrace.status() == BacktraceStatus::Captured);
        tracing::error!(
            location = panic.location().map(tracing::field::display),
            reason = panic.payload_as_str(),
            backtrace = backtrace.map(tracing::field::display),
            "aborting after a panic, which is a bug in Tidelog"
        );
        std::process::abort();
    }));
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use rustix::process::{Resource, Rlimit, Signal, setrlimit};

    use super::*;

    const IN_CHILD: &str = "LOGGING_TEST_CHILD";

    #[test]
    fn the_consensus_library_is_heard_only_when_debugging() {
        let is_heard = |level| filter(level).would_enable("openraft::core", &tracing::Level::ERROR);
        assert_eq!(
            [LogLevel::Error, LogLevel::Info, LogLevel::Debug].map(is_heard),
            [false, false, true]
        );
    }

    /// The log and the hook are global, so the test runs itself again in a process of its own.
    #[test]
    fn a_panic_on_another_thread_is_logged_on_one_line_and_aborts() {
        if std::env::var_os(IN_CHILD).is_some() {
            setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
            start(&LogSettings::default());
            abort_on_panic();
            tracing::warn!(name = %"a\nb", "saw \x1b[2J");
            let _ = std::thread::spawn(|| panic!("broken\ninvariant")).join();
            return;
        }
        let output = Command::new(std::env::current_exe().unwrap())
            .arg("a_panic_on_another_thread")
            .env(IN_CHILD, "1")
            .output()
            .unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.signal(), Some(Signal::ABORT.as_raw()), "{log}");
        let [warning, panic] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
        assert!(warning.ends_with(r"WARN saw \x1b[2J name=a\nb"), "{warning}");
        assert!(panic.contains(r#"reason="broken\ninvariant""#), "{panic}");
    }
}
