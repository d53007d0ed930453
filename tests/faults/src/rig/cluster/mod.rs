//! A cluster under load. It has one machine more than it has nodes, so that a node can be added, and
//! the machine of a node that is removed becomes the spare.

mod network;
mod node;
mod replicas;
mod status;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tidelog_client::Client;
use tokio::time::sleep;

use super::{Site, UnderLoad, in_time};
use crate::check::{Contents, Replica};
use crate::workload::{Load, TOPICS, Workload};
use network::Network;
pub use network::{Host, Link};
pub use node::Node;
use node::{GRPC_PORT, KAFKA_PORT, PEER_PORT};
use status::{Member, Status};

/// A status costs every node some work, so it is asked for less often than other things are polled.
const STATUS_PAUSE: Duration = Duration::from_millis(60);

pub struct Cluster {
    pub workload: Workload,
    /// The hosts whose nodes belong to the cluster.
    pub members: Vec<Host>,
    pub spare: Host,
    nodes: Vec<Node>,
    pub network: Network,
    /// As of when the cluster was last whole.
    status: Status,
}

impl Cluster {
    /// Forms a cluster and starts the workload, and returns once every worker is getting on.
    pub async fn start(site: &Site, size: u8, disk_bytes: u64, load: Load) -> Result<Cluster> {
        let (members, spare) = (Vec::from_iter((1..=size).map(Host)), Host(size + 1));
        let addresses =
            |port| Vec::from_iter(members.iter().map(|it| format!("{}:{port}", it.ip()))).join(",");
        let network = Network::new()?;
        let mut nodes = Vec::new();
        for &host in members.iter().chain([&spare]) {
            nodes.push(Node::new(site, host, &addresses(PEER_PORT), disk_bytes)?);
        }
        let first_nodes = &mut nodes[..members.len()];
        first_nodes.iter_mut().try_for_each(|node| node.start(&network))?;
        let status = in_time("forming the cluster", async {
            loop {
                first_nodes.iter_mut().try_for_each(|node| node.broker.ensure_alive())?;
                if let Ok(status) = status::ask_if_whole(&Vec::from_iter(&*first_nodes)).await {
                    return Ok(status);
                }
                sleep(STATUS_PAUSE).await;
            }
        })
        .await?;
        let client = Client::connect(addresses(GRPC_PORT)).await?;
        let workload = Workload::start(site, &client, &addresses(KAFKA_PORT), load).await?;
        let mut cluster = Cluster { workload, members, spare, nodes, network, status };
        cluster.progress().await?;
        cluster.whole().await?;
        Ok(cluster)
    }

    pub fn node(&mut self, host: Host) -> &mut Node {
        &mut self.nodes[usize::from(host.0) - 1]
    }

    /// What the cluster said of the node on `host` when it was last whole.
    pub fn member(&self, host: Host) -> Option<&Member> {
        let peer = format!("{}:{PEER_PORT}", host.ip());
        self.status.nodes.iter().find(|it| it.peer == peer)
    }

    pub fn id_of(&self, host: Host) -> Result<u32> {
        Ok(self.member(host).with_context(|| format!("host {} is no member", host.0))?.id)
    }

    /// The controller's host when the cluster was last whole.
    pub fn controller(&self) -> Option<Host> {
        self.members.iter().copied().find(|&host| self.id_of(host).ok() == self.status.controller)
    }

    pub fn start_node(&mut self, host: Host) -> Result<()> {
        self.nodes[usize::from(host.0) - 1].start(&self.network)
    }

    /// Cuts the power to all of `hosts` at once. Returns whether unsynced data was seen to go.
    pub fn cut_power(&mut self, hosts: &[Host]) -> Result<bool> {
        self.ensure_alive()?;
        let canaries = hosts.iter().map(|&host| self.node(host).disk.write_canary());
        let canaries = canaries.collect::<Result<Vec<_>>>()?;
        // An fsync that overlaps the shutdown can report success for data that is lost, which no real
        // power cut would let a node pass on. So the network goes first.
        hosts.iter().for_each(|&host| self.network.unplug(host));
        hosts.iter().try_for_each(|&host| self.node(host).disk.cut_power())?;
        hosts.iter().try_for_each(|&host| self.node(host).power_off())?;
        Ok(canaries.iter().any(|it| it.is_lost()))
    }

    /// Lifts every fault, and starts the members that are down. It gives the cluster no command.
    pub fn lift_faults(&mut self) -> Result<()> {
        self.network.heal();
        for host in self.members.clone() {
            let node = self.node(host);
            node.disk.thaw()?;
            node.disk.make_room()?;
            node.skew_clock(0)?;
            node.signal(Signal::CONT)?;
            if !node.broker.is_started() {
                self.start_node(host)?;
            }
        }
        Ok(())
    }

    /// Waits until all the members say that each of them is up, and that every copy is in sync.
    pub async fn whole(&mut self) -> Result<()> {
        self.until("the cluster to be whole", async |cluster| {
            let members = cluster.nodes.iter().filter(|it| cluster.members.contains(&it.host));
            match status::ask_if_whole(&Vec::from_iter(members)).await {
                Ok(status) => cluster.status = status,
                Err(lack) => {
                    sleep(STATUS_PAUSE).await;
                    return Ok(Some(format!("{lack:#}")));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Stops every node cleanly, and returns the replicas on their disks. The writers have stopped.
    pub async fn stop_and_read_replicas(&mut self) -> Result<Vec<Replica>> {
        self.whole().await?;
        let mut in_sync = HashSet::new();
        for topic in TOPICS {
            for state in self.workload.client().admin().describe_topic(topic).await?.partitions {
                in_sync.extend(state.in_sync.iter().map(|&id| (topic, state.partition, id)));
            }
        }
        let members = self.members.clone();
        members.iter().try_for_each(|&host| self.node(host).signal(Signal::TERM))?;
        let mut replicas = Vec::new();
        for host in members {
            let id = self.id_of(host)?;
            let node = self.node(host);
            node.exited().await?;
            let is_in_sync = |topic: &str, partition| in_sync.contains(&(topic, partition, id));
            replicas.extend(replicas::read(node, is_in_sync).with_context(|| node.to_string())?);
        }
        let found = replicas.iter().filter(|it| it.contents != Contents::Some).count();
        ensure!(
            found == in_sync.len(),
            "{found} of {} in-sync replicas are on disk",
            in_sync.len()
        );
        Ok(replicas)
    }
}

impl UnderLoad for Cluster {
    fn workload(&mut self) -> &mut Workload {
        &mut self.workload
    }

    fn ensure_alive(&mut self) -> Result<()> {
        for node in self.nodes.iter_mut().filter(|it| it.broker.is_started() && !it.is_leaving) {
            node.broker.ensure_alive().with_context(|| node.to_string())?;
        }
        Ok(())
    }
}
