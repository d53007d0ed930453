//! One run of `tidelog`, to its end or in the background.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{self, Child, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::eventually;

/// `E2E_BINARY` can give the absolute path of another build.
pub fn binary() -> std::ffi::OsString {
    std::env::var_os("E2E_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tidelog").into())
}

/// `tidelog ARGS`, with none of the developer's own `TIDELOG_*` variables.
pub fn tidelog(args: &[&str]) -> Command {
    let mut command = Command::of(binary(), args);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"TIDELOG_") {
            command.inner.env_remove(name);
        }
    }
    // Tests run side by side, so none may take the usual port.
    command.env("TIDELOG_KAFKA_LISTEN", "off").env("TIDELOG_HTTP_LISTEN", "off")
}

/// A command that has not started.
#[must_use = "a command does nothing until `run` or `spawn`"]
pub struct Command {
    inner: process::Command,
    stdin: Option<Vec<u8>>,
}

impl Command {
    pub fn of(program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut inner = process::Command::new(program);
        inner.args(args);
        Command { inner, stdin: None }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Command {
        self.inner.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Command {
        self.inner.env(name, value);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Command {
        self.inner.current_dir(folder);
        self
    }

    /// Gives it this input and then its end.
    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Command {
        self.stdin = Some(input.as_ref().to_vec());
        self
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Starts it. Unless it was given its input, that stays open for [`Running::write`].
    pub fn spawn(mut self) -> Running {
        // Files, unlike pipes, never block the process while the test is not reading.
        let files = TempDir::new().unwrap();
        let path = |name| files.path().join(name);
        let stdin = self.stdin.map_or_else(Stdio::piped, |input| {
            fs::write(path("stdin"), input).unwrap();
            File::open(path("stdin")).unwrap().into()
        });
        self.inner.stdin(stdin);
        self.inner.stdout(File::create(path("stdout")).unwrap());
        self.inner.stderr(File::create(path("stderr")).unwrap());
        let args: Vec<_> = self.inner.get_args().map(OsStr::to_string_lossy).collect();
        let program = Path::new(self.inner.get_program()).file_name().unwrap_or_default();
        let name = format!("`{} {}`", program.display(), args.join(" "));
        Running { child: self.inner.spawn().unwrap(), name, files }
    }

    /// The bare command, for a test that needs pipes of its own.
    pub fn into_std(self) -> process::Command {
        self.inner
    }
}

/// A command in the background. Dropping it kills the process, and in a failing test shows what it
/// wrote to standard error.
pub struct Running {
    child: Child,
    name: String,
    files: TempDir,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Adds to its standard input.
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().expect("its input is open").write_all(input.as_ref()).unwrap();
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.read("stdout")).into_owned()
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.read("stderr")).into_owned()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends a signal, unless it has exited and its id may be another process's.
    pub fn signal(&mut self, signal: Signal) {
        if !self.has_exited() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Sends a signal and waits for its end. Its input stays open, so the signal is the cause.
    #[track_caller]
    pub fn stop_with(&mut self, signal: Signal) -> Output {
        self.signal(signal);
        self.output()
    }

    /// Presses Ctrl-C and waits for its end.
    #[track_caller]
    pub fn interrupt(&mut self) -> Output {
        self.stop_with(Signal::INT)
    }

    /// Ends its input and waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.child.stdin = None;
        self.output()
    }

    #[track_caller]
    fn output(&mut self) -> Output {
        let status = eventually(&format!("{} exits", self.name), || self.child.try_wait().unwrap());
        let name = self.name.clone();
        Output { status, stdout: self.read("stdout"), stderr: self.stderr(), name }
    }

    fn read(&self, stream: &str) -> Vec<u8> {
        fs::read(self.files.path().join(stream)).unwrap_or_default()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Failures are ignored, since a second panic would abort the whole test program.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- standard error of {} ----\n{}", self.name, self.stderr());
        }
    }
}

/// How a command ended, and what it wrote.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
    name: String,
}

impl Output {
    /// Asserts that it exited 0, and returns its standard output.
    #[track_caller]
    pub fn success(&self) -> String {
        self.assert_exit(0);
        String::from_utf8(self.stdout.clone()).expect("standard output is text")
    }

    /// Asserts that it exited with `code`, and returns its standard error.
    #[track_caller]
    pub fn failure(&self, code: i32) -> String {
        self.assert_exit(code);
        self.stderr.clone()
    }

    /// Asserts that it exited 0, and returns the one JSON value that it printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        parse_json(&self.success())
    }

    /// Asserts that it exited 0, and returns the JSON value on each line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.success().lines().map(parse_json).collect()
    }

    #[track_caller]
    fn assert_exit(&self, code: i32) {
        let Output { status, stderr, name, .. } = self;
        assert!(status.code() == Some(code), "{name} ended with {status}, not {code}:\n{stderr}");
    }
}

#[track_caller]
fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("not JSON ({error}): {text}"))
}
