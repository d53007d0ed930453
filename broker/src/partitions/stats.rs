//! What a partition holds.

use serde::{Deserialize, Serialize};
use tidelog_protocol::{Offset, Result};
use tidelog_storage::folder::Replica;

use super::query::Query;
use super::{Partitions, Topic};

/// What a partition holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Serialize, Deserialize)]
pub struct GetStats {}

impl Query for GetStats {
    const NAME: &str = "stats";
    type Reply = PartitionStats;

    fn run(&self, _: &Partitions, topic: &Topic, partition: u32) -> Result<PartitionStats> {
        stats_of(topic.replica(partition)?)
    }
}

impl Topic {
    /// What this node's copy of each partition holds, or why that cannot be told. This blocks.
    pub fn stats(&self) -> Vec<Result<PartitionStats>> {
        self.replicas.iter().map(|replica| stats_of(replica)).collect()
    }
}

impl Partitions {
    /// What each partition holds on its leader, or why that cannot be told.
    pub async fn stats(&self, topic: &Topic) -> Vec<Result<PartitionStats>> {
        self.ask_each(topic, (0..topic.def.partitions()).map(|it| (it, GetStats {})).collect())
            .await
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
