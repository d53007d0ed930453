//! Removing a topic's records on request, by trimming or by compacting it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_protocol::{Error, ErrorKind, Offset, Result};
use tidelog_replication::{Command, Trim};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Partition;

use super::position::{ReadFrom, out_of_range};
use super::query::Query;
use super::{Partitions, Topic};
use crate::cluster::Call;
use crate::commit::sync_segments;

/// What a trim does to one partition.
#[derive(Serialize, Deserialize)]
pub struct Trimmed {
    pub partition: u32,
    pub old_start: Offset,
    pub start: Offset,
    pub records: u64,
    epoch: u64,
}

/// The records and bytes of a whole topic.
#[derive(Default)]
pub struct Totals {
    pub records: u64,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlanTrim {
    before: ReadFrom,
}

impl Query for PlanTrim {
    const NAME: &str = "plan-trim";
    type Reply = Trimmed;

    fn run(&self, _: &Partitions, topic: &Topic, partition: u32) -> Result<Trimmed> {
        let snapshot = topic.replica(partition)?.snapshot()?;
        let old_start = snapshot.view.start;
        let start = snapshot.resolve(self.before.position, self.before.epoch)?.max(old_start);
        if start > snapshot.view.end {
            return Err(out_of_range(topic, partition, start, &snapshot));
        }
        let records = snapshot.read(|view| view.count(old_start..start))?;
        Ok(Trimmed { partition, old_start, start, records, epoch: snapshot.epoch })
    }
}

/// Has a leader carry out at once a trim that the cluster has agreed on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ApplyTrim {
    log: LogId,
    trim: Trim,
}

impl Call for ApplyTrim {
    const NAME: &str = "apply-trim";
    type Reply = ();
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Compact {}

impl Query for Compact {
    const NAME: &str = "compact";
    const TIMEOUT: Duration = Duration::from_hours(24);
    type Reply = ();

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<()> {
        partitions.storage.compact(topic.replica(partition)?)
    }
}

fn stopped_half_way(error: Error) -> Error {
    ErrorKind::OutcomeUnknown.because(format!("the trim stopped half way: {error}"))
}

impl Partitions {
    /// Deletes the records before a position in these partitions. An empty list means all of them.
    pub async fn trim(
        &self,
        topic: &Topic,
        partitions: &[u32],
        before: ReadFrom,
        dry_run: bool,
    ) -> Result<Vec<Trimmed>> {
        let plan = self.ask_all(topic, partitions, PlanTrim { before }).await?;
        if dry_run {
            return Ok(plan);
        }
        let trims = Vec::from_iter(plan.iter().map(|it| Trim { start: it.start, epoch: it.epoch }));
        let replicas = topic.select(partitions)?;
        if let Some(cluster) = &self.cluster {
            // The metadata keeps the trim for a leader that fails before its followers have heard of it.
            let trims = Vec::from_iter(replicas.iter().map(|it| it.id).zip(trims));
            cluster.propose(Command::Trim(trims.clone())).await?;
            for (log, trim) in trims {
                let call = ApplyTrim { log, trim };
                cluster
                    .on_leader(log, &call, || self.apply_trim(call))
                    .await
                    .map_err(stopped_half_way)?;
            }
        } else {
            self.trim_replicas(&replicas, &trims).await?;
        }
        let records: u64 = plan.iter().map(|trimmed| trimmed.records).sum();
        tracing::info!(topic = topic.def.name(), records, "trimmed");
        Ok(plan)
    }

    pub async fn apply_trim(&self, ApplyTrim { log, trim }: ApplyTrim) -> Result<()> {
        let topic = self.topic_of(log)?;
        topic.check_established(log.partition)?;
        self.trim_replicas(std::slice::from_ref(topic.replica(log.partition)?), &[trim]).await
    }

    async fn trim_replicas(&self, replicas: &[Arc<Replica>], trims: &[Trim]) -> Result<()> {
        // The checkpoint records no start past what is synced.
        sync_segments(&self.storage, replicas).await?;
        // Nor does it record one inside a sync that is only partly committed, as a replicated one may be.
        let trim = if self.cluster.is_some() { Partition::trim_at_once } else { Partition::trim };
        for (replica, Trim { start, epoch }) in replicas.iter().zip(trims) {
            replica.with_partition(|it| trim(it, *start, *epoch)).map_err(stopped_half_way)?;
        }
        self.storage.checkpoint(replicas)
    }

    /// Compacts the topic up to its present end, and returns its totals before and after.
    pub async fn compact(&self, topic: &Topic) -> Result<[Totals; 2]> {
        let name = topic.def.name();
        if !topic.def.settings.compact {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {name:?} is not compacted; make it so with \
                 `tidelog topic alter {name} -c cleanup.policy=compact`"
            )));
        }
        let before = self.totals(topic).await?;
        for partition in 0..topic.def.partitions() {
            self.ask(topic, partition, Compact {}).await?;
        }
        let after = self.totals(topic).await?;
        tracing::info!(topic = name, before = before.records, after = after.records, "compacted");
        Ok([before, after])
    }

    async fn totals(&self, topic: &Topic) -> Result<Totals> {
        self.stats(topic).await.into_iter().try_fold(Totals::default(), |sum, stats| {
            let stats = stats?;
            Ok(Totals { records: sum.records + stats.records, bytes: sum.bytes + stats.bytes })
        })
    }
}
