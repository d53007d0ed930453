//! Topics in a cluster. Any node may commit a change to the catalog, and then every node carries it out.

use std::sync::Arc;

use tidelog_coordinator::catalog::{Catalog, TopicDef};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{ErrorKind, Result};
use tidelog_replication::{Command, Metadata, TopicSpec};

use super::Topics;
use crate::cluster::Cluster;
use crate::partitions::Topic;

/// What the controller has to know of a topic.
pub fn spec_of(def: &TopicDef) -> TopicSpec {
    TopicSpec {
        id: def.id,
        key: def.key().into(),
        is_deleted: def.is_deleted(),
        partitions: def.partitions(),
        replicas: def.replicas(),
        min_in_sync: def.given("min.insync.replicas").map(|it| it.parse().unwrap_or(u32::MAX)),
        is_sync: def.settings.sync,
        allows_unclean_election: def.given("unclean.leader.election.enable") == Some("true"),
    }
}

impl Topics {
    /// Fails unless there are enough nodes for this many copies.
    pub fn check_replicas(&self, replicas: Option<u32>) -> Result<()> {
        let nodes = self.partitions.cluster.as_ref().map_or(1, |it| it.metadata().nodes.len());
        let why = match replicas {
            Some(0) => "a topic needs at least one copy".to_owned(),
            Some(count)
                if count as usize > nodes && !self.partitions.settings.kafka.accept_replication =>
            {
                let has = if nodes == 1 { "one node".to_owned() } else { format!("{nodes} nodes") };
                format!(
                    "cannot keep {count} copies on {has}; ask for fewer, add nodes, or set \
                     kafka.accept_replication=true to keep as many as there are nodes"
                )
            }
            _ => return Ok(()),
        };
        Err(ErrorKind::InvalidArgument.because(why))
    }

    pub(super) async fn change_in_cluster(
        &self,
        decide: impl FnOnce(&Catalog, &mut Changes) -> Result<TopicDef> + Clone,
    ) -> Result<Option<Arc<Topic>>> {
        let def = self.catalog.commit(decide, |def| Some(spec_of(def))).await?;
        if def.is_deleted() {
            return Ok(None);
        }
        let deleted = || {
            ErrorKind::OutcomeUnknown
                .because(format!("topic {:?} was deleted meanwhile", def.name()))
        };
        self.partitions.topic_by_id(def.id).map(Some).ok_or_else(deleted)
    }

    /// Brings the topics that are in service up to `metadata`.
    pub fn advance(&self, cluster: &Cluster, metadata: &Metadata) {
        let look =
            |catalog: &Catalog| (Vec::from_iter(catalog.topics().cloned()), catalog.producer_ids());
        let Some((mut all, producer_ids)) = self.catalog.advance(metadata, look) else { return };
        self.producer_ids.note_reserved(producer_ids);
        // A deleted topic has to give up its name before a new one takes it.
        all.sort_by_key(|def| !def.is_deleted());
        let (mut served, to_clear) = (self.served.lock(), metadata.topics_to_clear(cluster.id));
        let before =
            std::mem::replace(&mut *served, all.iter().map(|def| (def.id, def.clone())).collect());
        for def in
            all.iter().filter(|def| before.get(&def.id).is_none_or(|old| !Arc::ptr_eq(old, def)))
        {
            if !def.is_deleted() {
                self.serve_keeping_expiry(def);
            } else if to_clear.contains(&def.id) {
                // A background task does this again, and reports a failure.
                let _ = self.partitions.destroy(def);
            }
        }
    }

    /// Records that have expired under a topic's old settings stay expired under its new ones.
    fn serve_keeping_expiry(&self, def: &TopicDef) {
        let replicas =
            self.partitions.topic_by_id(def.id).map(|it| it.replicas.clone()).unwrap_or_default();
        // A replica that cannot be read takes its start from its leader later.
        replicas.iter().for_each(|replica| drop(replica.stop_expiry()));
        self.partitions.serve(def);
        replicas.iter().for_each(|replica| replica.resume_expiry());
        self.producer_ids.skip_to(def.first_producer_id());
    }

    /// Tells the controller which deleted topics have no files left here.
    pub(super) async fn clear_deleted(&self, cluster: &Cluster) -> Result<()> {
        let topics = cluster.metadata().topics_to_clear(cluster.id);
        if topics.is_empty() || cluster.check_in_touch().is_err() {
            return Ok(());
        }
        let defs =
            Vec::from_iter(topics.iter().filter_map(|id| self.served.lock().get(id).cloned()));
        defs.iter().try_for_each(|def| self.partitions.destroy(def))?;
        cluster.propose(Command::Cleared { node: cluster.id, topics }).await.map(drop)
    }
}
