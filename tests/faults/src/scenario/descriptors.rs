//! Too few file descriptors: for the partitions, then for the connections, and then for anything.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, prlimit};
use tidelog_client::{NewRecord, NewTopic};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::rig::{Broker, Rig, Site, UnderLoad, in_time};
use crate::workload::Load;

const LIMIT: u32 = 160;
const EMFILE: &str = "Too many open files";
/// Long enough for segments to roll, and for records to be given up.
const SPELL: Duration = Duration::from_secs(2);

pub async fn run(site: &Site) -> Result<()> {
    let mut broker = Broker::new(site, &site.folder);
    broker.prepare_with(&format!("ulimit -n {LIMIT}"));
    let load = Load { patience: Duration::from_secs(1), ..Load::default() };
    let mut rig = Rig::start(site, broker, load).await?;

    in_time("writing to more partitions than there are descriptors", async {
        rig.client.admin().create_topic(NewTopic::new("wide").partitions(LIMIT + 1)).await?;
        let producer = rig.client.producer();
        for partition in 0..=LIMIT {
            producer.send(NewRecord::new("wide").partition(partition)).await?;
        }
        Ok(producer.close().await?)
    })
    .await?;
    rig.kill()?;
    rig.revive().await?;
    rig.progress().await?;

    let addresses = rig.broker.listening().await?;
    let mut crowd = Vec::new();
    for address in [addresses.grpc, addresses.kafka].repeat(LIMIT as usize / 2 + 1) {
        crowd.push(TcpStream::connect(address).await?);
    }
    sleep(SPELL).await;
    drop(crowd);
    rig.progress().await?;

    // A limit that falls while it runs is one that the broker cannot have planned for.
    let none = Rlimit { current: Some(0), maximum: Some(LIMIT.into()) };
    let before = prlimit(Some(rig.broker.pid()), Resource::Nofile, none)?;
    rig.until("the broker to log", async |rig| {
        Ok((!rig.broker.log()?.contains(EMFILE)).then(|| EMFILE.to_owned()))
    })
    .await?;
    sleep(SPELL).await;
    rig.proxy.cut().await;
    sleep(SPELL / 4).await;
    prlimit(Some(rig.broker.pid()), Resource::Nofile, before)?;

    println!("  {LIMIT} descriptors for more partitions and connections than that, and then none");
    rig.finish().await
}
