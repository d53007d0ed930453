//! Opening a broker as a node of a cluster, and keeping its services in step with the metadata.

use std::sync::Arc;

use tidelog_config::Settings;
use tidelog_protocol::Offset;
use tidelog_storage::disk::Env;
use tidelog_storage::folder::Spawn;

use crate::broker::{Broker, OpenError, open_storage};
use crate::cluster::{Cluster, Founding, Member, Metadata};
use crate::topics::spec_of;

impl Broker {
    /// What a cluster begins with if this broker, which has been on its own, becomes its first node. The
    /// caller adds which node that is. Returns `None` if the broker holds nothing.
    pub async fn founding(&self) -> Result<Option<Founding>, OpenError> {
        let storage = &self.partitions.storage;
        let (accounts, topics) =
            (self.accounts.log.local().records()?, self.topics.definitions().await?);
        let mut coordinators =
            tidelog_replication::INTERNAL_LOGS.iter().filter_map(|log| storage.replica(*log));
        let is_unused =
            coordinators.all(|it| it.watermarks().serving && it.watermarks().written == Offset(0));
        if topics.is_empty() && accounts.version() == 0 && is_unused {
            return Ok(None);
        }
        let id = self.cluster_id().await?;
        Ok(Some(Founding {
            id,
            catalog: self.topics.catalog.local().records()?,
            accounts,
            topics: topics.iter().map(|topic| spec_of(topic)).collect(),
            epoch: storage.latest_epoch(),
            ..Founding::default()
        }))
    }

    /// Opens the data folder as `member`. This waits for as long as the cluster has no majority. The node
    /// then has to answer its peers, and serves clients once [`Cluster::wait_until_up`] has returned.
    pub async fn join(
        env: Env,
        settings: Settings,
        spawn: Spawn,
        member: Member,
    ) -> Result<Arc<Broker>, OpenError> {
        let started = env.clock.elapsed();
        let storage = open_storage(env, &settings, spawn)?;
        let cluster = Cluster::register(member, &settings.cluster, &storage).await;
        let cluster = cluster.ok_or_else(|| OpenError::RolledBack(settings.data.dir.clone()))?;
        let broker =
            Arc::new(Broker::assemble(storage, settings, Some(cluster.clone()), started).await?);
        broker.carry_out(&cluster, cluster.next_metadata().await);
        cluster.start();

        let (this, own) = (broker.clone(), cluster.clone());
        cluster.spawn(async move {
            loop {
                this.carry_out(&own, own.next_metadata().await);
            }
        });
        let (accounts, own) = (broker.accounts.clone(), cluster.clone());
        cluster.spawn(async move {
            loop {
                own.wait_until_cut_off(true).await;
                accounts.recheck();
                own.wait_until_cut_off(false).await;
            }
        });
        Ok(broker)
    }

    fn carry_out(&self, cluster: &Arc<Cluster>, metadata: Arc<Metadata>) {
        self.accounts.advance(&metadata);
        self.topics.advance(cluster, &metadata);
        cluster.advance(metadata);
    }
}
