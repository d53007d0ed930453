//! Counting a topic's records, and removing them on request.

use tidelog_protocol::{ErrorKind, Offset, Result};

use super::fetch::out_of_range;
use super::{Broker, Start, Topic};
use tidelog_storage::folder::Replica;

/// What a partition holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    pub start: Offset,
    pub stable: Offset,
    pub end: Offset,
    /// The transactional id that keeps the stable end short of the other.
    pub held_by: Option<String>,
    /// How many a committed read returns.
    pub records: u64,
    pub bytes: u64,
    pub segments: u64,
}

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

impl Broker {
    /// What each partition holds, or why that cannot be told.
    pub fn holdings(&self, topic: &Topic) -> Vec<Result<Holdings>> {
        topic.replicas.iter().map(|replica| self.holdings_of(replica)).collect()
    }

    fn holdings_of(&self, replica: &Replica) -> Result<Holdings> {
        let snapshot = replica.snapshot()?;
        let oldest = replica.with(|partition| partition.log().ok()?.producers().unsettled().next());
        let holder = oldest
            .filter(|_| snapshot.last_stable < snapshot.high_watermark)
            .and_then(|(_, producer_id)| self.transaction_of(producer_id));
        snapshot.read(|view| {
            Ok(Holdings {
                start: view.start,
                stable: view.end,
                end: snapshot.high_watermark,
                held_by: holder.map(|(id, _)| id),
                records: view.count(view.start..view.end)?,
                bytes: view.segment_sizes().sum(),
                segments: view.segment_sizes().count() as u64,
            })
        })
    }

    /// Deletes the records before a position in these partitions, or in all.
    pub fn trim(
        &self,
        topic: &Topic,
        partitions: &[u32],
        before: Start,
        dry_run: bool,
    ) -> Result<Vec<Trimmed>> {
        let replicas = topic.select(partitions)?;
        let plan = replicas.iter().map(|replica| self.plan_trim(topic, replica, before));
        let plan = plan.collect::<Result<Vec<_>>>()?;
        if dry_run {
            return Ok(plan);
        }
        // The checkpoint takes no start that is past the durable end.
        replicas.iter().try_for_each(|replica| replica.sync())?;
        for (replica, Trimmed { start, epoch, .. }) in replicas.iter().zip(&plan) {
            replica.with(|partition| partition.trim(*start, *epoch)).map_err(|error| {
                ErrorKind::OutcomeUnknown.because(format!("the trim stopped half way: {error}"))
            })?;
        }
        self.storage.checkpoint(&replicas)?;
        let records: u64 = plan.iter().map(|trimmed| trimmed.records).sum();
        tracing::info!(topic = topic.def.name(), records, "trimmed");
        Ok(plan)
    }

    fn plan_trim(&self, topic: &Topic, replica: &Replica, before: Start) -> Result<Trimmed> {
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
        self.holdings(topic).into_iter().try_fold(Totals::default(), |sum, holdings| {
            let Holdings { records, bytes, .. } = holdings?;
            Ok(Totals { records: sum.records + records, bytes: sum.bytes + bytes })
        })
    }
}
