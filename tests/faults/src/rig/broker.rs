//! The broker's process. By default it listens on new ports at each start, and all its runs share
//! one log.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, bail};
use rustix::process::Pid;
use serde_json::Value;
use tokio::time::sleep;

use super::{POLL, Process, Site, in_time};

#[derive(Clone, Copy)]
pub struct Addresses {
    pub grpc: SocketAddr,
    pub kafka: SocketAddr,
}

pub struct Broker {
    binary: PathBuf,
    log: PathBuf,
    settings: Vec<String>,
    /// Shell commands that its process runs first.
    preamble: String,
    launcher: Vec<String>,
    process: Option<Process>,
    /// Where the latest run begins in the log.
    log_start: u64,
}

impl Broker {
    /// A broker that will keep its data under `folder`. It is not started yet.
    pub fn new(site: &Site, folder: &Path) -> Broker {
        let mut broker = Broker {
            binary: site.binary.clone(),
            log: site.folder.join("broker.log"),
            settings: Vec::new(),
            preamble: String::new(),
            launcher: Vec::new(),
            process: None,
            log_start: 0,
        };
        broker.set("data.dir", folder.join("data").display());
        broker.set("grpc.listen", "127.0.0.1:0");
        broker.set("kafka.listen", "127.0.0.1:0");
        broker.set("http.listen", "off");
        broker.set("log.format", "json");
        broker
    }

    pub fn set(&mut self, setting: &str, value: impl Display) {
        let prefix = format!("--set={setting}=");
        self.settings.retain(|it| !it.starts_with(&prefix));
        self.settings.push(format!("{prefix}{value}"));
    }

    /// Has its process run a shell command, such as `ulimit`, before it becomes the broker.
    pub fn prepare_with(&mut self, command: &str) {
        self.preamble += &format!("{command}; ");
    }

    /// Has it started by way of a program, such as `nsenter`, that then becomes the broker.
    pub fn launch_with(&mut self, launcher: Vec<String>) {
        self.launcher = launcher;
    }

    pub fn spawn(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        self.log_start = log.metadata()?.len();
        let mut command = Process::command("sh");
        command.args(["-ec", &format!(r#"{}exec "$@""#, self.preamble), "sh"]);
        command
            .args(&self.launcher)
            .arg(&self.binary)
            .arg("serve")
            .args(&self.settings)
            .stderr(log);
        self.process = Some(Process::spawn(&mut command)?);
        Ok(())
    }

    /// Waits until it serves, and tells where.
    pub async fn listening(&mut self) -> Result<Addresses> {
        in_time("the broker's start", async {
            loop {
                self.ensure_alive()?;
                let log = self.log()?;
                let address = |wire| {
                    let mut lines = log.lines().filter_map(|it| it.parse::<Value>().ok());
                    lines.find_map(|line| line[wire].as_str()?.parse().ok())
                };
                if let (Some(grpc), Some(kafka)) = (address("grpc"), address("kafka")) {
                    return Ok(Addresses { grpc, kafka });
                }
                sleep(POLL).await;
            }
        })
        .await
    }

    /// What its latest run has logged.
    pub fn log(&self) -> Result<String> {
        let (mut file, mut bytes) = (File::open(&self.log)?, Vec::new());
        file.seek(SeekFrom::Start(self.log_start))?;
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.process.as_mut().context("the broker was not started")?.0.try_wait()?)
    }

    /// Whether it has been spawned, and not buried since.
    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        if let Some(status) = self.exit_status()? {
            let log = self.log()?;
            bail!("the broker died ({status}) after: {}", log.lines().last().unwrap_or_default());
        }
        Ok(())
    }

    /// `kill -9`, returning once the process is gone. It fails if the broker had died by itself.
    pub fn kill(&mut self) -> Result<()> {
        self.ensure_alive()?;
        self.bury();
        Ok(())
    }

    /// Kills it, unless it is dead already.
    pub fn bury(&mut self) {
        self.process = None;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.as_ref().expect("it is running").0)
    }

    /// The resident memory that no file backs.
    pub fn anonymous_bytes(&mut self) -> Result<u64> {
        self.ensure_alive()?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid().as_raw_pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kib = line
            .context("the broker is dying, perhaps for want of memory")?
            .trim_end_matches("kB")
            .trim();
        Ok(kib.parse::<u64>()? << 10)
    }

    pub fn descriptors(&self) -> Result<u64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid().as_raw_pid()))?.count() as u64)
    }
}
