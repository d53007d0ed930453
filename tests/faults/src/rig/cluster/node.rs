//! One machine of a cluster, with a broker, a disk, a network namespace and a clock of its own.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::network::{Host, Namespace, Network};
use crate::rig::{Broker, Disk, POLL, Site, in_time};

pub const GRPC_PORT: u16 = 7470;
pub const PEER_PORT: u16 = 7471;
pub const KAFKA_PORT: u16 = 9092;
const HTTP_PORT: u16 = 7480;
const HTTP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Node {
    pub host: Host,
    pub broker: Broker,
    pub disk: Disk,
    /// Whether the cluster is removing it, so that it may exit by itself.
    pub is_leaving: bool,
    /// It has none while its power is off.
    namespace: Option<Namespace>,
    pub(super) site: Site,
    skew_file: File,
}

pub struct HttpReply {
    pub is_ok: bool,
    pub body: String,
}

impl Node {
    /// A machine whose power is off, and whose disk is empty.
    pub fn new(site: &Site, host: Host, seeds: &str, disk_bytes: u64) -> Result<Node> {
        let site = Site { folder: site.folder.join(format!("host-{}", host.0)), ..site.clone() };
        fs::create_dir(&site.folder)?;
        let disk = Disk::ext4(&site, disk_bytes)?;
        let mut broker = Broker::new(&site, disk.path());
        let ip = host.ip();
        broker.set("grpc.listen", format!("{ip}:{GRPC_PORT}"));
        broker.set("kafka.listen", format!("{ip}:{KAFKA_PORT}"));
        broker.set("http.listen", format!("{ip}:{HTTP_PORT}"));
        broker.set("cluster.peer", format!("{ip}:{PEER_PORT}"));
        broker.set("cluster.seeds", seeds);
        broker.set("auth.allow_anonymous", true);
        broker.set("data.reserve", "32MiB");
        broker.set("data.warn_free", "64MiB");
        broker.set("data.journal_bytes", "4MiB");
        broker.set("groups.initial_rebalance_delay", "0s");
        // A flipped bit has to be found before the next fault.
        broker.set("scrub.interval", "2s");
        broker.set("scrub.rate", "1GiB");
        let skew_file = File::create(site.folder.join("clock-skew"))?;
        let node = Node { host, broker, disk, is_leaving: false, namespace: None, site, skew_file };
        node.skew_clock(0)?;
        Ok(node)
    }

    pub fn data_folder(&self) -> PathBuf {
        self.disk.path().join("data")
    }

    /// Starts the broker, and first the machine if its power is off.
    pub fn start(&mut self, network: &Network) -> Result<()> {
        if self.namespace.is_none() {
            let namespace = Namespace::new(&self.site.folder.join("namespace"))?;
            network.plug(self.host, Some(&namespace))?;
            self.broker.launch_with(vec![
                "nsenter".to_owned(),
                namespace.flag(),
                "env".to_owned(),
                "TIDELOG_CLUSTER_SECRET=known-to-this-test-only".to_owned(),
                format!("LD_PRELOAD={}", self.site.clock_library.display()),
                format!("CLOCK_SKEW_FILE={}", self.site.folder.join("clock-skew").display()),
            ]);
            self.namespace = Some(namespace);
        }
        self.broker.spawn()
    }

    /// Does nothing unless the broker runs.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.broker.is_started() && self.broker.exit_status()?.is_none() {
            kill_process(self.broker.pid(), signal)?;
        }
        Ok(())
    }

    /// Waits for the broker to exit by itself, and fails unless its status is 0.
    pub async fn exited(&mut self) -> Result<()> {
        let what = format!("the exit of {self}");
        in_time(&what, async {
            loop {
                if let Some(status) = self.broker.exit_status()? {
                    ensure!(status.success(), "it ended with {status}");
                    self.broker.bury();
                    return Ok(());
                }
                sleep(POLL).await;
            }
        })
        .await
    }

    /// Ends a machine that has been unplugged, and whose disk has lost power.
    ///
    /// Its namespace goes too. Otherwise the kernel would send on what the broker said last.
    pub(super) fn power_off(&mut self) -> Result<()> {
        self.broker.bury();
        self.namespace = None;
        self.disk.remount()
    }

    /// Empties the data folder of a broker that is not running.
    pub fn wipe(&self) -> Result<()> {
        Ok(fs::remove_dir_all(self.data_folder())?)
    }

    /// Sets its system clock this far from the true time.
    pub fn skew_clock(&self, seconds: i64) -> Result<()> {
        Ok(self.skew_file.write_all_at(&seconds.to_ne_bytes(), 0)?)
    }

    /// Asks this very node, where a client would turn to any that answers.
    pub async fn get(&self, path: &str) -> Result<HttpReply> {
        let exchange = async {
            let ip = self.host.ip();
            let mut stream = TcpStream::connect((ip, HTTP_PORT)).await?;
            let request = format!("GET {path} HTTP/1.0\r\nHost: {ip}:{HTTP_PORT}\r\n\r\n");
            stream.write_all(request.as_bytes()).await?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).await?;
            let (head, body) = reply.split_once("\r\n\r\n").context("the reply is cut short")?;
            let is_ok = head.split(' ').nth(1) == Some("200");
            Ok(HttpReply { is_ok, body: body.to_owned() })
        };
        timeout(HTTP_TIMEOUT, exchange).await.context("it does not answer")?
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {}", self.host.0)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The broker cannot be killed while it waits for a frozen disk.
        if let Err(error) = self.disk.thaw() {
            eprintln!("{error:#}");
        }
    }
}
