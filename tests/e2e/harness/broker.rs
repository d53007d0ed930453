//! A broker process that a test can kill, stop and start again.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Command, Output, Running, eventually, tidelog};

/// A `tidelog serve` with a temporary folder. Dropping it kills the process and removes the folder.
pub struct Broker {
    /// Every process so far, for their logs. Only the last can be alive. Declared before the
    /// folder, so that it dies first.
    runs: Vec<Running>,
    folder: TempDir,
    address: SocketAddr,
    settings: Vec<String>,
    /// Of the commands that are pointed at it.
    variables: Vec<(String, String)>,
}

impl Broker {
    /// Starts a broker, and returns once it serves.
    #[track_caller]
    pub fn start() -> Broker {
        Broker::start_with(&[])
    }

    /// Starts a broker with settings, each as `KEY=VALUE`.
    #[track_caller]
    pub fn start_with(settings: &[&str]) -> Broker {
        let mut broker = Broker::unstarted((own_loopback_ip(), 0).into());
        broker.restart_with(settings);
        broker
    }

    /// A broker that has no process and no data yet, and is to serve gRPC at `address`.
    pub fn unstarted(address: SocketAddr) -> Broker {
        Broker {
            runs: Vec::new(),
            folder: TempDir::new().unwrap(),
            address,
            settings: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Its gRPC address, which stays the same over restarts.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where its latest process serves Kafka clients, if `kafka.listen` was set.
    pub fn kafka_address(&self) -> Option<SocketAddr> {
        self.runs.last()?.logged_address("kafka")
    }

    /// Where its latest process serves HTTP, if `http.listen` was set.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.runs.last()?.logged_address("http")
    }

    /// Its address in the form that `tonic` connects to.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The working folder of its commands, where a test can put files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The latest process, for signals and its id.
    pub fn process(&mut self) -> &mut Running {
        self.runs.last_mut().expect("it has been started")
    }

    /// What all its processes have logged, as JSON lines.
    pub fn log(&self) -> String {
        self.runs.iter().map(Running::stderr).collect()
    }

    /// `tidelog ARGS`, pointed at this broker.
    pub fn command(&self, args: &[&str]) -> Command {
        let command = tidelog(args)
            .env("TIDELOG_BROKER", self.address.to_string())
            .current_dir(self.folder());
        self.variables.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Gives its later commands this variable.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    /// Runs `tidelog ARGS` against this broker, with no input.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).run()
    }

    /// `kill -9`, returning once the process is gone.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().stop_with(Signal::KILL);
    }

    /// SIGTERM, asserting that it exits 0.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.process().stop_with(Signal::TERM).success();
    }

    /// Starts it again with the same folder, address and settings, after a `kill -9` if it runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// Restarts it with more settings, which win over the earlier ones.
    #[track_caller]
    pub fn restart_with(&mut self, settings: &[&str]) {
        self.configure(settings);
        self.launch();
        self.address = self.process().listening_address();
    }

    /// Gives its later processes more settings, which win over the earlier ones.
    pub fn configure(&mut self, settings: &[&str]) {
        self.settings.extend(settings.iter().map(|setting| setting.to_string()));
    }

    /// Starts a process, after a `kill -9` if one runs, and does not wait for it to serve.
    #[track_caller]
    pub fn launch(&mut self) {
        if !self.runs.is_empty() {
            self.kill();
        }
        self.runs.push(self.serve_command().spawn());
    }

    /// The command that starts it, for a test in which starting should fail.
    pub fn serve_command(&self) -> Command {
        let serve = tidelog(&["serve", "--set", "log.format=json"])
            // A test of that wait sets its own.
            .env("TIDELOG_GROUPS_INITIAL_REBALANCE_DELAY", "0s")
            .arg(format!("--grpc={}", self.address))
            .arg("--data-dir")
            .arg(self.data_dir());
        self.settings.iter().fold(serve, |serve, setting| serve.arg("--set").arg(setting))
    }
}

impl Running {
    /// Waits for a `tidelog serve` that logs JSON to say where it listens.
    #[track_caller]
    pub fn listening_address(&mut self) -> SocketAddr {
        eventually("the broker listens", || {
            let has_exited = self.has_exited();
            let address = self.logged_address("grpc");
            assert!(address.is_some() || !has_exited, "the broker exited before it listened");
            address
        })
    }

    fn logged_address(&self, listener: &str) -> Option<SocketAddr> {
        self.stderr().lines().find_map(|line| {
            serde_json::from_str::<Value>(line).ok()?[listener].as_str()?.parse().ok()
        })
    }
}

/// A loopback address that no other test has, so that none can take this broker's port while it
/// restarts. Linux answers on all of 127.0.0.0/8; other systems share the usual address.
pub fn own_loopback_ip() -> Ipv4Addr {
    let ip = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    if TcpListener::bind((ip, 0)).is_ok() { ip } else { Ipv4Addr::LOCALHOST }
}
