//! Removing a topic's records on request, by trimming or by compacting it.

use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::folder::Replica;

use super::position::{ReadFrom, out_of_range};
use super::{Partitions, Topic};
use crate::commit::sync_segments;

/// What a trim does to one partition.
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

impl Partitions {
    /// Deletes the records before a position in these partitions. An empty list means all of them.
    pub async fn trim(
        &self,
        topic: &Topic,
        partitions: &[u32],
        before: ReadFrom,
        dry_run: bool,
    ) -> Result<Vec<Trimmed>> {
        let replicas = topic.select(partitions)?;
        let plan = replicas.iter().map(|replica| self.plan_trim(topic, replica, before));
        let plan = plan.collect::<Result<Vec<_>>>()?;
        if dry_run {
            return Ok(plan);
        }
        // The checkpoint records no start past what is synced.
        sync_segments(&self.storage, &replicas).await?;
        for (replica, Trimmed { start, epoch, .. }) in replicas.iter().zip(&plan) {
            replica.with_partition(|partition| partition.trim(*start, *epoch)).map_err(
                |error| {
                    ErrorKind::OutcomeUnknown.because(format!("the trim stopped half way: {error}"))
                },
            )?;
        }
        self.storage.checkpoint(&replicas)?;
        let records: u64 = plan.iter().map(|trimmed| trimmed.records).sum();
        tracing::info!(topic = topic.def.name(), records, "trimmed");
        Ok(plan)
    }

    fn plan_trim(&self, topic: &Topic, replica: &Replica, before: ReadFrom) -> Result<Trimmed> {
        let snapshot = replica.snapshot()?;
        let (partition, old_start) = (replica.id.partition, snapshot.view.start);
        let start = snapshot.resolve(before.position, before.epoch)?.max(old_start);
        if start > snapshot.view.end {
            return Err(out_of_range(topic, partition, start, &snapshot));
        }
        let records = snapshot.read(|view| view.count(old_start..start))?;
        Ok(Trimmed { partition, old_start, start, records, epoch: snapshot.epoch })
    }

    /// Compacts the topic up to its present end, and returns its totals before and after.
    pub fn compact(&self, topic: &Topic) -> Result<[Totals; 2]> {
        let name = topic.def.name();
        if !topic.def.settings.compact {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {name:?} is not compacted; make it so with \
                 `tidelog topic alter {name} -c cleanup.policy=compact`"
            )));
        }
        let before = self.totals(topic)?;
        topic.replicas.iter().try_for_each(|replica| self.storage.compact(replica))?;
        let after = self.totals(topic)?;
        tracing::info!(topic = name, before = before.records, after = after.records, "compacted");
        Ok([before, after])
    }

    fn totals(&self, topic: &Topic) -> Result<Totals> {
        topic.stats().into_iter().try_fold(Totals::default(), |sum, stats| {
            let stats = stats?;
            Ok(Totals { records: sum.records + stats.records, bytes: sum.bytes + stats.bytes })
        })
    }
}
