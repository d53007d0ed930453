//! The faults. Each scenario also makes sure that its fault has really struck.

mod backup;
mod cluster;
mod crash;
mod descriptors;
mod full_disk;
mod network;
mod overload;
mod peers;
mod soak;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use tidelog_client::{Client, NewRecord};

use crate::Options;
use crate::rig::Site;
pub use cluster::Fault;

const MIB: u64 = 1 << 20;
/// The value of records that are there only to take up room.
static FILLER: [u8; 64 << 10] = [0; _];

#[derive(Clone, Copy, ValueEnum)]
pub enum Scenario {
    /// Cuts the power to ext4 on a loop device, at times during recovery
    Power,
    /// kill -9, at times during recovery
    Kill,
    /// Fills a tmpfs, with records and with another file, and frees it in each way
    FullDisk,
    /// Leaves the broker few file descriptors, and then none
    Descriptors,
    /// Cuts, tears and stalls connections
    Network,
    /// Takes backups under load, and checks what each restores to
    Backup,
    /// Half requests, stuck consumers and ten times the disk's speed, in 512 MiB of memory
    Overload,
    /// A light load with compaction, a TTL and clients that come and go. Memory, descriptors and
    /// disk use must stay flat
    Soak,
    /// A cluster of three nodes, under every kind of fault that --kinds lists
    ThreeNodes,
    /// The same with five nodes
    FiveNodes,
}

impl Scenario {
    pub async fn run(self, site: &Site, options: &Options) -> Result<()> {
        match self {
            Scenario::Power => crash::power(site, options.cuts).await,
            Scenario::Kill => crash::kill(site, options.cuts).await,
            Scenario::FullDisk => full_disk::run(site).await,
            Scenario::Descriptors => descriptors::run(site).await,
            Scenario::Network => network::run(site, options.cuts).await,
            Scenario::Backup => backup::run(site, options.cuts).await,
            Scenario::Overload if options.full => overload::run(site, overload::FULL).await,
            Scenario::Overload => overload::run(site, overload::SHORT).await,
            Scenario::Soak => {
                soak::run(site, Duration::from_secs(options.minutes.map_or(30, |it| it * 60))).await
            }
            Scenario::ThreeNodes => cluster::run(site, 3, options).await,
            Scenario::FiveNodes => cluster::run(site, 5, options).await,
        }
    }
}

/// Lets the workload run for a random time.
async fn wait_up_to(millis: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=millis))).await;
}

/// Adds this much to a topic, in records that all have one key.
async fn stock(client: &Client, topic: &str, bytes: u64) -> Result<()> {
    let producer = client.producer();
    for _ in 0..bytes / FILLER.len() as u64 {
        producer.send(NewRecord::new(topic).key("key").value(&FILLER)).await?;
    }
    Ok(producer.close().await?)
}
