//! A topic that is in service, with its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tidelog_coordinator::catalog::TopicDef;
use tidelog_protocol::{ErrorKind, Isolation, Offset, Result};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Watermarks;

use crate::commit::wait_for;
use crate::meters::Traffic;

/// A topic at one moment. Altering it makes another `Topic`, with the same partitions and perhaps more.
pub struct Topic {
    pub def: TopicDef,
    /// This node's copy of each partition, in order.
    pub(crate) replicas: Vec<Arc<Replica>>,
    /// What has been appended and fetched since the broker started.
    pub traffic: Arc<Traffic>,
    round_robin: AtomicU32,
}

/// What a partition holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionStats {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    /// The producer whose open transaction keeps the last stable offset below the high watermark.
    pub oldest_open_producer: Option<i64>,
    /// That producer's transactional id, if it has been looked up.
    pub held_by: Option<String>,
    /// How many records a committed read returns.
    pub records: u64,
    pub bytes: u64,
    pub segments: u64,
}

impl Topic {
    pub(super) fn new(def: TopicDef, replicas: Vec<Arc<Replica>>, traffic: Arc<Traffic>) -> Topic {
        assert_eq!(replicas.len(), def.partitions() as usize, "a topic never loses partitions");
        Topic { def, replicas, traffic, round_robin: AtomicU32::new(0) }
    }

    pub(crate) fn replica(&self, partition: u32) -> Result<&Arc<Replica>> {
        self.replicas.get(partition as usize).ok_or_else(|| {
            let has = match self.replicas.len() {
                1 => "its only partition is 0".to_owned(),
                count => format!("its partitions are 0 to {}", count - 1),
            };
            let name = self.def.name();
            ErrorKind::PartitionNotFound
                .because(format!("topic {name:?} has no partition {partition}; {has}"))
        })
    }

    pub fn log(&self, partition: u32) -> LogId {
        LogId { topic: self.def.id, partition }
    }

    /// The size of all its segments. This blocks.
    pub fn stored_bytes(&self) -> u64 {
        self.replicas.iter().map(|replica| replica.stored_bytes()).sum()
    }

    /// What each partition holds, or why that cannot be told. This blocks.
    pub fn stats(&self) -> Vec<Result<PartitionStats>> {
        self.replicas.iter().map(|replica| stats_of(replica)).collect()
    }

    pub fn check_partition(&self, partition: u32) -> Result<()> {
        self.replica(partition).map(drop)
    }

    pub fn is_serving(&self, partition: u32) -> bool {
        self.replicas.get(partition as usize).is_some_and(|replica| replica.watermarks().serving)
    }

    /// The partition's leader epoch, or why it cannot be read.
    pub fn epoch(&self, partition: u32) -> Result<u64> {
        let replica = self.replica(partition)?;
        match replica.watermarks().epoch {
            0 => replica.with_partition(|partition| Ok(partition.log()?.epoch())),
            epoch => Ok(epoch),
        }
    }

    /// The partition's start offset. Records after it may have expired since it last moved.
    pub fn start(&self, partition: u32) -> Result<Offset> {
        Ok(self.replica(partition)?.watermarks().start)
    }

    pub fn knows_producer(&self, partition: u32, id: i64) -> Result<bool> {
        self.replica(partition)?
            .with_partition(|partition| Ok(partition.log()?.producers().get(id).is_some()))
    }

    /// The offset after the last one that was written in `epoch` or before.
    pub fn end_of_epoch(&self, partition: u32, epoch: u64) -> Result<Offset> {
        let replica = self.replica(partition)?;
        replica.truncate_to_epoch(replica.watermarks().written, epoch)
    }

    /// The logs that a write to `own` adds to its transaction, with those that are `likely` to follow.
    pub fn logs_to_admit(&self, own: impl IntoIterator<Item = u32>, likely: &[u32]) -> Vec<LogId> {
        // A partition that is out of service would keep the transaction from ending.
        let likely = likely.iter().copied().filter(|it| self.is_serving(*it));
        own.into_iter().chain(likely).map(|it| self.log(it)).collect()
    }

    /// A partition for records that have neither a key nor a partition.
    pub fn next_round_robin(&self) -> u32 {
        self.round_robin.fetch_add(1, Ordering::Relaxed) % self.def.partitions()
    }

    /// These partitions, in order and each once. An empty list means all of them.
    pub(crate) fn select(&self, partitions: &[u32]) -> Result<Vec<Arc<Replica>>> {
        if partitions.is_empty() {
            return Ok(self.replicas.clone());
        }
        let unique: BTreeSet<_> = partitions.iter().collect();
        unique.into_iter().map(|partition| self.replica(*partition).cloned()).collect()
    }

    /// Whether a reader who has reached `offset` in `epoch` has nothing to read for now.
    pub fn ends_at(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> bool {
        let marks = self.replica(partition).map(|replica| replica.watermarks());
        marks.is_ok_and(|it| it.epoch == epoch && it.end(isolation) <= offset)
    }

    /// Ends when a reader who has reached `offset` in `epoch` should read again.
    pub fn readable_past(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let replica = self.replica(partition)?.clone();
        let is_readable = move |now: &Watermarks| now.end(isolation) > offset || now.epoch != epoch;
        Ok(async move { wait_for(&replica, |now| is_readable(now).then_some(())).await })
    }
}

fn stats_of(replica: &Replica) -> Result<PartitionStats> {
    let snapshot = replica.snapshot()?;
    let oldest = replica.with_partition(|partition| {
        partition.log().ok()?.producers().unstable_transactions().next()
    });
    let oldest = oldest.filter(|_| snapshot.last_stable < snapshot.high_watermark);
    snapshot.read(|view| {
        Ok(PartitionStats {
            start: view.start,
            last_stable: view.end,
            high_watermark: snapshot.high_watermark,
            oldest_open_producer: oldest.map(|(_, producer_id)| producer_id),
            held_by: None,
            records: view.count(view.start..view.end)?,
            bytes: view.segment_sizes().sum(),
            segments: view.segment_sizes().count() as u64,
        })
    })
}
