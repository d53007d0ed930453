//! The topic that records go to: where each is placed in it, and which it cannot take.

use anyhow::{Result, ensure};
use tidelog_client::{NewRecord, Topic};

use crate::input::Record;
use crate::report::human;

#[derive(Clone)]
pub struct Target(pub Topic);

impl Target {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The partition that the input asks for. A copied record keeps its partition only in a topic
    /// with as many as its own had. In any other, producers put its key somewhere else, so it must
    /// go by its key too.
    pub fn partition_of(&self, record: &Record) -> Option<u32> {
        let is_alike = record.partition_count.is_none_or(|count| count == self.0.partitions);
        record.partition.filter(|_| is_alike)
    }

    pub fn check_partition(&self, partition: Option<u32>) -> Result<()> {
        let Topic { name, partitions, .. } = &self.0;
        let Some(partition) = partition else { return Ok(()) };
        ensure!(
            partition < *partitions,
            "topic {name:?} has no partition {partition}: it has {}, numbered from 0",
            human::count(*partitions, "partition")
        );
        Ok(())
    }

    /// Fails if the producer is sure to refuse `record`, so that a file can be refused as a whole.
    pub fn check(&self, record: &NewRecord) -> Result<()> {
        let Topic { name, compacted, max_batch_bytes, .. } = &self.0;
        ensure!(
            record.key.is_some() || !compacted,
            "topic {name:?} is compacted, so every record needs a key"
        );
        let bytes = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        ensure!(
            (bytes as u64) < *max_batch_bytes,
            "the record has at least {bytes} bytes, but topic {name:?} takes at most \
             {max_batch_bytes} in a batch; send less or raise the limit"
        );
        self.check_partition(record.partition)
    }
}
