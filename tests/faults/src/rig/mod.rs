//! A broker under load, and the means to harm it.
//!
//! The workload reaches the broker through a [`Proxy`], whose addresses outlive restarts. Each part
//! undoes itself when it is dropped.

mod broker;
mod cgroup;
mod disk;
mod process;
mod proxy;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tidelog_client::Client;
use tokio::time::{sleep, timeout};

use crate::workload::{Load, Workload};
pub use broker::{Addresses, Broker};
pub use cgroup::Cgroup;
pub use disk::Disk;
pub use process::Process;
pub use proxy::{Proxy, Weather};

/// What has not happened by then is taken never to.
const DEADLINE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

/// Where a scenario finds its programs, and keeps its files.
#[derive(Clone)]
pub struct Site {
    pub folder: PathBuf,
    pub binary: PathBuf,
    pub kafka_clients: PathBuf,
}

pub struct Rig {
    pub workload: Workload,
    pub client: Client,
    pub proxy: Proxy,
    pub broker: Broker,
    site: Site,
    has_passed: bool,
}

impl Rig {
    /// Starts `broker` and the workload, and returns once every worker is getting on.
    pub async fn start(site: &Site, mut broker: Broker, load: Load) -> Result<Rig> {
        let proxy = Proxy::start().await?;
        let Addresses { grpc, kafka } = proxy.addresses();
        broker.set("kafka.advertised", kafka);
        broker.spawn()?;
        proxy.point_at(Some(broker.listening().await?));
        let client = Client::connect(grpc.to_string()).await?;
        let workload = Workload::start(site, &client, &kafka.to_string(), load).await?;
        let mut rig =
            Rig { workload, client, proxy, broker, site: site.clone(), has_passed: false };
        rig.progress().await?;
        Ok(rig)
    }

    /// `kill -9`. New connections wait in the proxy for [`Rig::revive`].
    pub fn kill(&mut self) -> Result<()> {
        self.proxy.point_at(None);
        self.broker.kill()
    }

    pub async fn revive(&mut self) -> Result<()> {
        self.broker.spawn()?;
        self.proxy.point_at(Some(self.broker.listening().await?));
        Ok(())
    }

    /// Waits until `awaited` names nothing more, and fails if the broker dies meanwhile.
    pub async fn until<Names: IntoIterator<Item = String>>(
        &mut self,
        what: &str,
        mut awaited: impl AsyncFnMut(&mut Rig) -> Result<Names>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            self.broker.ensure_alive()?;
            let names = Vec::from_iter(awaited(self).await?);
            if names.is_empty() {
                return Ok(());
            }
            ensure!(start.elapsed() < DEADLINE, "waited in vain for {what}: {}", names.join(", "));
            sleep(POLL).await;
        }
    }

    /// Waits until every worker has got something more done.
    pub async fn progress(&mut self) -> Result<()> {
        let now = Instant::now();
        self.until("progress", async |rig| Ok(rig.workload.idle_since(now))).await
    }

    /// With the faults over, sees that everything works, and checks the history.
    pub async fn finish(&mut self) -> Result<()> {
        self.progress().await?;
        self.workload.stop()?;
        self.until("the writers to stop", async |rig| Ok(rig.workload.running())).await?;
        self.until("transactions to end", async |rig| rig.workload.held_back().await).await?;
        let log = in_time("reading the log", self.workload.read_log(&self.client)).await?;
        let caught_up = self.until("the readers", async |rig| Ok(rig.workload.behind(&log))).await;
        // The audit reads the log again, as compaction may have overtaken a reader meanwhile.
        in_time("the audit", self.workload.audit()).await?;
        self.has_passed = caught_up.is_ok();
        caught_up
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !self.has_passed
            && let Err(error) = self.workload.save_history(&self.site)
        {
            eprintln!("cannot save the history: {error:#}");
        }
    }
}

/// Fails, naming `what`, if `work` fails or hangs.
pub async fn in_time<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(DEADLINE, work).await.with_context(|| format!("{what} hung"))?.context(what.to_owned())
}
