//! A broker or a [`Cluster`] under load, and the means to harm it.
//!
//! The workload reaches a single broker through a [`Proxy`], whose addresses outlive restarts. Each
//! part undoes itself when it is dropped.

mod broker;
mod cgroup;
mod cluster;
mod disk;
mod process;
mod proxy;
mod under_load;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tidelog_client::Client;
use tokio::time::timeout;

use crate::workload::{Load, Workload};
pub use broker::{Addresses, Broker};
pub use cgroup::Cgroup;
pub use cluster::{Cluster, Host, Link};
pub use disk::Disk;
pub use process::{Process, output_of};
pub use proxy::{Proxy, Weather};
pub use under_load::UnderLoad;

/// What has not happened by then is taken never to.
const DEADLINE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

/// Where a scenario finds its programs, and keeps its files.
#[derive(Clone)]
pub struct Site {
    pub folder: PathBuf,
    pub binary: PathBuf,
    pub kafka_clients: PathBuf,
    /// The library that is built from `clock.c`.
    pub clock_library: PathBuf,
}

pub struct Rig {
    pub workload: Workload,
    pub client: Client,
    pub proxy: Proxy,
    pub broker: Broker,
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
        let mut rig = Rig { workload, client, proxy, broker };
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
}

impl UnderLoad for Rig {
    fn workload(&mut self) -> &mut Workload {
        &mut self.workload
    }

    fn ensure_alive(&mut self) -> Result<()> {
        self.broker.ensure_alive()
    }
}

/// Fails, naming `what`, if `work` fails or hangs.
pub async fn in_time<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(DEADLINE, work).await.with_context(|| format!("{what} hung"))?.context(what.to_owned())
}
